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
  register: gateway_admitted
  ignore_unreachable: true

# A rescue catches a failure, but not an unreachable host.
- name: Fail if a gateway is down
  ansible.builtin.fail:
    msg: A gateway of this host's nodes is unreachable; see above. Deploy once it is back.
  when: gateway_admitted is unreachable
