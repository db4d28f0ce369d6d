---
- name: Plan
  ansible.builtin.import_tasks: plan.yml
  vars:
    tunic_goal: unmigrate

- name: Undo the migration
  ansible.builtin.import_tasks: undo.yml
