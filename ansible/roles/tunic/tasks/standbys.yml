---
- name: Copy the identities whose standby is missing or stale
  ansible.builtin.import_tasks: carry.yml
  vars:
    tunic_purpose: standby
