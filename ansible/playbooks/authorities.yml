---
- name: Found a private network
  hosts: tunic
  become: true
  gather_facts: false
  tasks:
    - name: Make the authorities' keys
      ansible.builtin.import_role:
        name: tunic.fleet.tunic
        tasks_from: authorities
