---
- name: Validate every host first
  hosts: tunic
  become: true
  gather_facts: false
  tasks:
    - name: Plan, and hand out the policy
      ansible.builtin.import_role:
        name: tunic.fleet.tunic
        tasks_from: before_roll
      vars:
        tunic_goal: migrate

- name: Migrate one host at a time
  hosts: tunic
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Replace the host's plain tors
      ansible.builtin.import_role:
        name: tunic.fleet.tunic
        tasks_from: migrate

- name: Complete the families and the standbys
  ansible.builtin.import_playbook: deploy.yml
