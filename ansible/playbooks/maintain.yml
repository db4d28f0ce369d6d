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
        tunic_goal: maintain

- name: Maintain one host at a time
  hosts: tunic
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Update and reboot the host
      ansible.builtin.import_role:
        name: tunic.fleet.tunic
        tasks_from: maintain
      when: not tunic_plan.gateway
