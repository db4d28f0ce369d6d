---
galaxy_info:
  author: The Tunic contributors
  description: Get certificates for TLS servers inside Intel SGX
  license: BSD-3-Clause
  min_ansible_version: "2.14"
  platforms:
    - name: Debian
      versions:
        - bookworm
        - trixie
dependencies: []
