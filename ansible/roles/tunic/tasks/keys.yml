---
- name: Give each instance a verified identity
  tunic.fleet.identity:

- name: Hand out the collateral for any new CPU model
  tunic.fleet.trust:
  register: tunic_trusted

- name: Encrypt the family key to the relays that lack it
  tunic.fleet.family:
  register: tunic_joined
