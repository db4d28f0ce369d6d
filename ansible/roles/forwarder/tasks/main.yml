---
- name: Install the NIC's drivers
  ansible.builtin.apt:
    name: "{{ tunic_plan.settings.forwarder_drivers }}"
    install_recommends: false
    cache_valid_time: 86400
  when: tunic_plan.settings.forwarder_drivers | length > 0

- name: Run the forwarder, with a port for each node
  tunic.fleet.forwarder:
