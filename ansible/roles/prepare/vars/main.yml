---
prepare_folder: /var/lib/tunic-prepare
# Another address is another download.
prepare_intel_folder: "{{ prepare_folder }}/intel-{{ (prepare_intel_url | hash('sha256'))[:12] }}"
prepare_intel_repository: "{{ prepare_intel_folder }}/sgx_debian_local_repo"
prepare_api: /sgx/certification/v4
prepare_pccs_host: "{{ tunic_pccs_url | regex_replace('(' ~ prepare_api ~ ')?/*$', '') }}"
prepare_packages: >-
  {{ prepare_gramine_packages + prepare_intel_packages + (['sgx-ra-service'] if prepare_register else []) }}
