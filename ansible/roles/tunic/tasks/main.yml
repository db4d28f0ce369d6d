---
- name: Plan
  ansible.builtin.import_tasks: plan.yml
  vars:
    tunic_goal: deploy

- name: Ready the host
  ansible.builtin.import_tasks: install.yml

- name: Bring the instances into service
  ansible.builtin.import_tasks: serve.yml
