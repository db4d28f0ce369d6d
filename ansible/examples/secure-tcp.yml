---
# Two relays whose host sees only ciphertext. Their addresses are routed to the gateway, which is
# best rented from another provider. Put your own public addresses in.
tunic:
  vars:
    tunic_policy: net/policy.json
    tunic_policy_root: ROOT
    tunic_release: 0.1.0
    tunic_package_dir: deb
    tunic_pccs_url: https://pccs.example.org:8081
    tunic_contact: email:tor[]example.org
  hosts:
    gate.example.org:
      tunic_gateway_address: 198.51.100.1
      tunic_gateway_networks: [203.0.113.0/28, "2001:db8:7::/64"]
    relay.example.org:
      tunic_forwarder_interface: eth1
      tunic_forwarder_address: 192.0.2.2/24
      tunic_forwarder_router: 192.0.2.1
      tunic_tunnel_gateway: gate.example.org
      tunic_instances:
        - name: first
          address: 203.0.113.1
          address6: "2001:db8:7::1"
        - name: second
          address: 203.0.113.2
