---
# The recommendations include a kernel. wg-quick uses wireguard-go only if this one lacks WireGuard.
- name: Install WireGuard and nftables
  ansible.builtin.apt:
    name: [nftables, wireguard-go, wireguard-tools]
    install_recommends: false
    cache_valid_time: 86400
  when: tunic_plan.gateway is truthy

- name: Bring up the filter, the interface, its routes and the timer that verifies its peers
  tunic.fleet.gateway:
