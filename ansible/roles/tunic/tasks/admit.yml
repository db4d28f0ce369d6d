---
- name: Keep the gateways' peers right
  ansible.builtin.include_role:
    name: tunic.fleet.gateway
    tasks_from: admit
  when: tunic_plan.has_tunnels
