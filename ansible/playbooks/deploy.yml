---
- name: Deploy the fleet
  hosts: tunic
  become: true
  gather_facts: false
  tasks:
    - name: Deploy the host's instances
      ansible.builtin.import_role:
        name: tunic.fleet.tunic
