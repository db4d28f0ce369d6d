---
# meta/argument_specs.yml describes each of these.
prepare_gramine_url: https://packages.gramineproject.io
prepare_gramine_key_url: "{{ prepare_gramine_url }}/gramine-keyring-bookworm.gpg"
prepare_gramine_fingerprints: [EA3C2D624681AC968521587A5EE1171912234070]
prepare_gramine_packages: [gramine]

prepare_intel_url: https://download.01.org/intel-sgx/latest/linux-latest/distro/Debian12/sgx_debian_local_repo.tgz
prepare_intel_checksum: ""
prepare_intel_fingerprints: [150434D1488BF80308B69398E5C7F0FA1C6C6C3C]
prepare_intel_packages:
  - libsgx-aesm-ecdsa-plugin
  - libsgx-aesm-quote-ex-plugin
  - libsgx-dcap-default-qpl
  - sgx-aesm-service
  - sgx-pck-id-retrieval-tool

prepare_upgrade: false
prepare_register: false
prepare_pccs_verify: true
prepare_users: []
prepare_slew_clock: true
prepare_time_servers: []
prepare_doctor: true
