---
- name: Check the variables
  ansible.builtin.import_tasks: validate.yml

# A delegated task would see the Prometheus server's ansible_host instead.
- name: Note how Prometheus reaches this host
  ansible.builtin.set_fact:
    monitoring_target: "{{ ('[%s]:%s' if ':' in monitoring_address else '%s:%s') | format(monitoring_address, monitoring_port) }}"

- name: Give each Prometheus server a client certificate
  ansible.builtin.import_tasks: client.yml

- name: Set up the exporter
  ansible.builtin.import_tasks: exporter.yml

- name: Tell each Prometheus server about the fleet
  ansible.builtin.include_tasks: prometheus.yml
  loop: "{{ monitoring_prometheus_hosts }}"
  loop_control:
    loop_var: monitoring_server
  when: not (ansible_check_mode and (monitoring_client_key is changed or monitoring_exporter_key is changed))
