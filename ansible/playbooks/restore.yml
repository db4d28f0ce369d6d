---
- name: Restore lost identities
  hosts: tunic
  become: true
  gather_facts: false
  tasks:
    - name: Restore and deploy the host's instances
      ansible.builtin.import_role:
        name: tunic.fleet.tunic
        tasks_from: restore
