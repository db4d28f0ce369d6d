---
# Relays, exits, a bridge and an onion service on the public network. The relays and exits are one
# family, and each identity has a standby on the next host.
tunic:
  vars:
    tunic_policy: net/policy.json
    tunic_policy_root: ROOT
    tunic_release: 0.1.0
    tunic_package_dir: deb
    tunic_pccs_url: https://pccs.example.org:8081
    tunic_contact: email:tor[]example.org url:example.org proof:uri-rsa ciissversion:2
    monitoring_prometheus_hosts: [prometheus.example.org]
    tunic_options:
      RelayBandwidthRate: 30 MBytes
  children:
    # Four instances each: two on each of two addresses.
    guards:
      vars:
        tunic_max_addresses: 2
        tunic_relays_per_address: 2
      hosts:
        guard[1:6].example.org:
    exits:
      vars:
        tunic_exit: true
        tunic_abuse_contact: abuse@example.org
        tunic_relays_per_address: 4
      hosts:
        exit[1:3].example.org:
  hosts:
    mixed.example.org:
      tunic_instances:
        - name: web-exit
          nickname: ExampleWebExit
          or_port: 443
          exit: true
          exit_policy: ["accept *:80", "accept *:443", "reject *:*"]
          cpus: 0-3
        - name: slow
          options:
            RelayBandwidthRate: 5 MBytes
    behind-nat.example.org:
      tunic_public_address: 198.51.100.7
      tunic_instances:
        - name: bridge
          role: bridge
          or_port: 9443
          public_or_port: 8443
          obfs4_port: 443
        - name: shop
          role: onion
          services:
            - name: shop
              ports: ["80 127.0.0.1:8080"]

ungrouped:
  hosts:
    prometheus.example.org:
