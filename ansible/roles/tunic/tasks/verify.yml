---
- name: Plan
  ansible.builtin.import_tasks: plan.yml
  vars:
    tunic_goal: verify

- name: Verify the evidence of the live nodes
  tunic.fleet.attest:
    report: true
  register: tunic_attested

- name: Report
  ansible.builtin.import_tasks: report.yml

- name: Fail if a node does not verify
  ansible.builtin.fail:
    msg: "Not verified: {{ tunic_refused | join(', ') }}"
  vars:
    tunic_refused: "{{ tunic_attested.refused + tunic_plan.undeployed }}"
  when: tunic_refused | length > 0
