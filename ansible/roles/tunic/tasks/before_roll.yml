---
- name: Plan
  ansible.builtin.import_tasks: plan.yml

# Peers that attest one another must accept a new build before the first host runs it.
- name: Give every host the policy and the collateral
  tunic.fleet.trust:
  register: tunic_trusted
  when: tunic_plan.survey.front is truthy
  any_errors_fatal: true

# The policy makes each relay publish a key that may go to the new build, on all hosts at once.
- name: Wait until clients use onion keys that survive the handover
  tunic.fleet.onion_keys:
  when: tunic_plan.moves | length > 0
  any_errors_fatal: true
