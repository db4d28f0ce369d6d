---
- name: Rebuild the store of certificates
  ansible.builtin.command: update-ca-certificates --fresh
  changed_when: true

- name: Restart aesmd
  ansible.builtin.systemd_service:
    name: aesmd
    state: restarted
  when: not ansible_check_mode

- name: Restart chrony
  ansible.builtin.systemd_service:
    name: chrony
    state: restarted
  when: not ansible_check_mode
