---
- name: Drain the nodes, and keep their keys
  tunic.fleet.retire:
    what: planned

- name: Start the plain tors again
  tunic.fleet.plain_tor:
    step: enable
