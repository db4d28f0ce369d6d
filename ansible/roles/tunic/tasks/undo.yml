---
- name: Drain the nodes, and keep their keys
  tunic.fleet.retire:
    what: planned

- name: Start the plain tors again
  tunic.fleet.plain_tor:
    step: enable

- name: Strike the nodes off at their gateways
  ansible.builtin.import_tasks: admit.yml
