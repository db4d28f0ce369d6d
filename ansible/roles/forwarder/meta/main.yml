---
galaxy_info:
  author: The Tunic contributors
  description: Run the DPDK forwarder of a host's secureTCP nodes
  license: BSD-3-Clause
  min_ansible_version: "2.14"
  platforms:
    - name: Debian
      versions:
        - bookworm
dependencies: []
