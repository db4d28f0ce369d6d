---
- name: Plan
  ansible.builtin.import_tasks: plan.yml

# Peers that attest one another must accept a new build before the first host runs it.
- name: Give every host the policy and the collateral
  tunic.fleet.trust:
  register: tunic_trusted
  when: tunic_plan.survey.front is truthy
  any_errors_fatal: true
