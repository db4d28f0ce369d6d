---
# A network of your own. Run tunic.fleet.authorities first, and sign its lines into the policy.
# To try it without SGX, which protects nothing, add:
#   tunic_platform: direct
#   tunic_simulated_vendor: lab
tunic:
  vars:
    tunic_policy: net/policy.json
    tunic_policy_root: ROOT
    tunic_release: 0.1.0
    tunic_package_dir: deb
    tunic_pccs_url: https://pccs.example.org:8081
    tunic_contact: ops@example.org
    # Relays of one family share no circuit.
    tunic_family: ""
    tunic_instances:
      - name: "{{ inventory_hostname_short }}-auth"
        role: authority
      - name: "{{ inventory_hostname_short }}-exit"
        exit: true
  hosts:
    net[1:5].example.org:
