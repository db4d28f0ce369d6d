---
- name: Undo a migration
  hosts: tunic
  become: true
  gather_facts: false
  tasks:
    - name: Put the host's plain tors back
      ansible.builtin.import_role:
        name: tunic.fleet.tunic
        tasks_from: unmigrate
