---
- name: Remove instances or a release
  hosts: tunic
  become: true
  gather_facts: false
  tasks:
    - name: Remove them from the host
      ansible.builtin.import_role:
        name: tunic.fleet.tunic
        tasks_from: remove
