---
- name: Ready the host
  ansible.builtin.import_tasks: install.yml

# It came last, so it goes first: the gate must not depend on it.
- name: Put back the forwarder that the upgrade replaced
  tunic.fleet.forwarder_release:
    release: "{{ item }}"
  loop: "{{ tunic_plan.moves.values() | map(attribute='from') | unique }}"
  when: tunic_plan.goal == 'rollback' and tunic_plan.survey.runs_forwarder

- name: Move the nodes to the other release
  when: tunic_plan.moves | length > 0
  block:
    - name: Hand the state over while the old nodes run on
      tunic.fleet.switch:
        step: hand_over

    - name: Change over behind the health gate
      block:
        - name: Drain the old nodes and start their successors
          tunic.fleet.switch:
            step: start

        - name: Show the successors to their gateways
          ansible.builtin.import_tasks: admit.yml

        - name: Wait until they build circuits, stay up and verify
          tunic.fleet.attest:
            gate: true
      rescue:
        - name: Put the old nodes back
          tunic.fleet.switch:
            step: revert

        - name: Show them to their gateways again
          ansible.builtin.import_tasks: admit.yml

        - name: Stop the roll
          ansible.builtin.fail:
            msg: >-
              This host is back on the release that it ran, and later hosts were not touched.
              {{ ansible_failed_result.msg }}

    - name: Make the old nodes dormant
      tunic.fleet.switch:
        step: commit

# A forwarder is tried even if it is installed, so that a second run stops where the first did.
- name: Install the release's command and units
  ansible.builtin.include_tasks: "{{ 'packages_and_gate.yml' if tunic_plan.gates_forwarder else 'packages.yml' }}"
  vars:
    tunic_packages: "{{ tunic_plan.packages_after_gate }}"
  when: tunic_plan.packages_after_gate | length > 0 or tunic_plan.gates_forwarder
