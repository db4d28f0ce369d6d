---
- name: Plan
  ansible.builtin.import_tasks: plan.yml
  vars:
    tunic_goal: authorities

- name: Ready the host
  ansible.builtin.import_tasks: install.yml

- name: Give each authority a verified identity
  tunic.fleet.identity:

- name: Collect the authorities' lines # noqa: run-once[task]
  tunic.fleet.publish:
  register: tunic_published
  run_once: true

- name: Show the lines to add to the policy's tor_options # noqa: run-once[task]
  ansible.builtin.debug:
    msg: "{{ tunic_published.dir_authorities | default([]) }}"
  run_once: true
