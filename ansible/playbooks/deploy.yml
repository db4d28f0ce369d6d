---
- name: Deploy the fleet
  hosts: tunic
  become: true
  gather_facts: false
  tasks:
    - name: Deploy the host's instances
      ansible.builtin.import_role:
        name: tunic.fleet.tunic
        # The plan applies the same specs, and there a fault on one host stops all.
        rolespec_validate: false
