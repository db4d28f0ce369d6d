---
- name: Look for the tunic command
  ansible.builtin.stat:
    path: /usr/bin/tunic
  register: prepare_command

- name: Run tunic doctor
  ansible.builtin.command: /usr/bin/tunic doctor
  when: prepare_command.stat.exists
  changed_when: false
