---
- name: Verify the fleet
  hosts: tunic
  become: true
  gather_facts: false
  tasks:
    - name: Verify the host's nodes
      ansible.builtin.import_role:
        name: tunic.fleet.tunic
        tasks_from: verify
