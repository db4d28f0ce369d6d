---
galaxy_info:
  author: The Tunic contributors
  description: Installs Gramine and Intel's quoting service, and points that at a PCCS
  license: BSD-3-Clause
  min_ansible_version: "2.14"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
dependencies: []
