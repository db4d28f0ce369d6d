---
- name: Give each instance a verified identity
  tunic.fleet.identity:

- name: Encrypt the family key to the relays that lack it
  tunic.fleet.family:
