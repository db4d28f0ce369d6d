---
- name: Replace the host's plain tors
  when: tunic_plan.instances | length > 0
  block:
    - name: Ready the host
      ansible.builtin.import_tasks: install.yml

    - name: Ready the keys while the plain tors run on
      ansible.builtin.import_tasks: keys.yml

    - name: Change over behind the health gate
      block:
        - name: Drain and disable the plain tors
          tunic.fleet.plain_tor:
            step: disable

        - name: Start the nodes
          ansible.builtin.import_tasks: start.yml

        - name: Wait until they build circuits, stay up and verify
          tunic.fleet.attest:
            gate: true
      rescue:
        - name: Undo the change
          ansible.builtin.import_tasks: undo.yml

        - name: Stop the roll
          ansible.builtin.fail:
            msg: >-
              This host runs its plain tors again, and later hosts were not touched.
              {{ ansible_failed_result.msg }}
