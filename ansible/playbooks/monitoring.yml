---
- name: Let Prometheus watch the fleet
  hosts: tunic
  become: true
  gather_facts: false
  roles:
    - tunic.fleet.monitoring
