---
# For tunic.fleet.migrate: one host that relayor runs, and one with Debian's own tor.
tunic:
  vars:
    tunic_policy: net/policy.json
    tunic_policy_root: ROOT
    tunic_release: 0.1.0
    tunic_package_dir: deb
    tunic_pccs_url: https://pccs.example.org:8081
    tunic_contact: email:tor[]example.org
    tunic_nickname: Example
    # The family key that relayor made, so that old and new relays stay one family.
    tunic_family: happyfamily
    tunic_family_keys: ~/.tor
  hosts:
    relay1.example.org:
      tunic_instances:
        - name: relay1-9000
          replaces: 198.51.100.7_9000
          or_port: 9000
          dir_port: 9001
        - name: relay1-9100
          replaces: 198.51.100.7_9100
          or_port: 9100
          dir_port: 9101
    relay2.example.org:
      tunic_instances:
        - name: relay2
          replaces: default
