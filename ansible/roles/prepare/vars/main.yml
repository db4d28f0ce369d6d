---
# Each system's codename, and Intel's name for it.
prepare_systems: {bookworm: Debian12, trixie: Debian13, noble: ubuntu24.04-server}
prepare_suite: "{{ ansible_facts.distribution_release | default('bookworm') }}"
prepare_folder: /var/lib/tunic-prepare
# Another address, or another key, is another download.
prepare_intel_folder: >-
  {{ prepare_folder }}/intel-{{ ((prepare_intel_url ~ prepare_intel_fingerprints | join) | hash('sha256'))[:12] }}
prepare_intel_repository: "{{ prepare_intel_folder }}/sgx_debian_local_repo"
prepare_api: /sgx/certification/v4
prepare_pccs_host: "{{ tunic_pccs_url | regex_replace('(' ~ prepare_api ~ ')?/*$', '') }}"
prepare_from_intel: "{{ prepare_intel_packages + (['sgx-ra-service'] if prepare_register else []) }}"
prepare_packages: "{{ prepare_gramine_packages + prepare_from_intel }}"
prepare_apt_files:
  - /etc/apt/sources.list.d/tunic-gramine.sources
  - /etc/apt/sources.list.d/tunic-intel-sgx.sources
  - /etc/apt/preferences.d/tunic-intel-sgx
