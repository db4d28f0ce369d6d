---
- name: Ready the keys
  ansible.builtin.import_tasks: keys.yml

- name: Stop the identities that were restored on another host
  tunic.fleet.retire:
    what: restored_elsewhere

- name: Start the instances
  ansible.builtin.import_tasks: start.yml

- name: Verify the evidence of the live nodes
  tunic.fleet.attest:
  register: tunic_attested

- name: Keep a standby of each identity on another host
  ansible.builtin.import_tasks: standbys.yml

- name: Delete the copies that are no longer standbys
  tunic.fleet.retire:
    what: former_standbys

- name: Write the fleet's lists of fingerprints # noqa: run-once[task]
  tunic.fleet.publish:
  run_once: true

- name: Report
  ansible.builtin.import_tasks: report.yml
  when: not ansible_check_mode
