---
# meta/argument_specs.yml describes each of these.
prepare_gramine_url: https://packages.gramineproject.io
prepare_gramine_key_url: "{{ prepare_gramine_url }}/gramine-keyring-{{ prepare_suite }}.gpg"
prepare_gramine_fingerprints:
  - EA3C2D624681AC968521587A5EE1171912234070
  - 1CBF71E00FF0A5577A4EA6984B8D8EC2F8BE4647
  - 71807D6094DDF649D9591A53B951298EB73C9392
prepare_gramine_packages: []

prepare_intel_url: >-
  https://download.01.org/intel-sgx/latest/linux-latest/distro/{{ prepare_systems[prepare_suite] }}/sgx_debian_local_repo.tgz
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
prepare_quote_provider: true
prepare_users: []
prepare_slew_clock: true
prepare_time_servers: []
prepare_doctor: true
