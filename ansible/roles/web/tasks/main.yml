---
- name: Install the ACME client
  ansible.builtin.apt:
    name: certbot
  when: tunic_plan.has_acme and not ansible_check_mode

- name: Fetch the verified certificate requests, and see that the chains are in force
  tunic.fleet.certificates:
