---
- name: Fetch the verified certificate requests, and see that the chains are in force
  tunic.fleet.certificates:
