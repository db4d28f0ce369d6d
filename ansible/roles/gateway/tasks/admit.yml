---
# This runs for the nodes' hosts, and reaches their gateways also outside --limit.
- name: Verify the nodes' tunnel keys
  tunic.fleet.offers:
  register: gateway_offers

- name: Have each gateway verify its nodes, and drop those that have left
  tunic.fleet.admit:
    gateway: "{{ item }}"
  delegate_to: "{{ item }}"
  loop: "{{ gateway_offers.news | default({}) | list }}"
