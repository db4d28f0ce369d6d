---
galaxy_info:
  author: The Tunic contributors
  description: Run a WireGuard gateway that admits only nodes that verify
  license: BSD-3-Clause
  min_ansible_version: "2.14"
  platforms:
    - name: Debian
      versions:
        - bookworm
        - trixie
dependencies: []
