---
- name: Install the packages, which restarts the forwarder
  ansible.builtin.import_tasks: packages.yml

- name: Pass the gate again
  block:
    - name: Check that the forwarder runs # noqa: command-instead-of-module
      ansible.builtin.command: systemctl is-active tunic-forwarder.service
      changed_when: false

    - name: Wait until the nodes stay up and verify through it
      tunic.fleet.attest:
        gate: true
  rescue:
    - name: Stop the roll
      ansible.builtin.fail:
        msg: >-
          This host fails the gate with the release's forwarder, and later hosts were not touched.
          See `journalctl -u tunic-forwarder`, and install the earlier tunic-forwarder to go back.
          {{ ansible_failed_result.msg }}
