---
- name: Note which forwarder to go back to
  tunic.fleet.forwarder_release:
    release: "{{ tunic_plan.settings.release }}"
    replaces: "{{ tunic_plan.survey.forwarder }}"
  when: tunic_plan.survey.forwarder not in [none, tunic_plan.settings.release]

- name: Change the forwarder behind the health gate
  block:
    - name: Install the packages, which restarts the forwarder
      ansible.builtin.import_tasks: packages.yml

    - name: Check that the forwarder runs # noqa: command-instead-of-module
      ansible.builtin.command: systemctl is-active tunic-forwarder.service
      changed_when: false

    - name: Wait until the nodes stay up and verify through it
      tunic.fleet.attest:
        gate: true
  rescue:
    - name: Put the earlier forwarder back
      tunic.fleet.forwarder_release:
        release: "{{ tunic_plan.settings.release }}"
      register: tunic_put_back

    - name: Stop the roll
      ansible.builtin.fail:
        msg: >-
          This host fails the gate with the release's forwarder, and later hosts were not touched.
          {{ 'It runs its earlier forwarder again.' if tunic_put_back is changed else '' }}
          See `journalctl -u tunic-forwarder`. {{ ansible_failed_result.msg }}
