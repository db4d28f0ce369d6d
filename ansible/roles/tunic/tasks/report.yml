---
- name: Show each node's verdict # noqa: run-once[task]
  ansible.builtin.debug:
    msg: "{{ ansible_play_hosts | map('extract', hostvars, 'tunic_attested') | tunic.fleet.table }}"
  run_once: true
