---
namespace: tunic
name: fleet
version: 0.1.0
readme: README.md
authors:
  - The Tunic contributors
description: Deploy, watch, upgrade and retire a fleet of attested Tor relays
# The collection installs from a tarball or from any clone, and is on no Galaxy server.
repository: ""
license:
  - BSD-3-Clause
tags:
  - linux
  - networking
  - security
  - monitoring
build_ignore:
  - ansible.mk
  - .ansible
  - .ansible-lint
