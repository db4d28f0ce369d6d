---
galaxy_info:
  author: The Tunic contributors
  description: Run Tor relays, bridges, onion services and authorities inside Intel SGX
  license: BSD-3-Clause
  min_ansible_version: "2.14"
  platforms:
    - name: Debian
      versions:
        - bookworm
        - trixie
dependencies: []
