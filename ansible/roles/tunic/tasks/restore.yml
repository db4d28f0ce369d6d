---
- name: Plan
  ansible.builtin.import_tasks: plan.yml
  vars:
    tunic_goal: restore

- name: Ready the host
  ansible.builtin.import_tasks: install.yml

- name: Fetch the identities whose copy is on another host
  ansible.builtin.import_tasks: carry.yml
  vars:
    tunic_purpose: restore

- name: Bring the instances into service
  ansible.builtin.import_tasks: serve.yml
