---
- name: Let the named users start enclaves
  ansible.builtin.command:
    argv: [adduser, --, "{{ item }}", sgx]
  environment:
    LC_ALL: C
  loop: "{{ prepare_users }}"
  register: prepare_member
  changed_when: "'already a member' not in prepare_member.stdout + prepare_member.stderr"

- name: Run aesmd
  # On a new host, a dry run finds neither the packages nor their service.
  ignore_errors: "{{ ansible_check_mode }}"
  block:
    # Only aesmd needs the provisioning key, which identifies the CPU.
    - name: Let aesmd use both devices
      ansible.builtin.user:
        name: aesmd
        system: true
        create_home: false
        groups: [sgx, sgx_prv]
        append: true
      notify: Restart aesmd

    - name: Start aesmd, now and at boot
      ansible.builtin.systemd_service:
        name: aesmd
        state: started
        enabled: true

- name: Point aesmd at the PCCS
  ansible.builtin.copy:
    dest: /etc/sgx_default_qcnl.conf
    content: "{{ prepare_settings | to_nice_json }}\n"
    mode: "0644"
    backup: true
  vars:
    prepare_settings:
      pccs_url: "{{ prepare_pccs_host }}{{ prepare_api }}/"
      use_secure_cert: "{{ prepare_pccs_verify | bool }}"
      retry_times: 3
      retry_delay: 5
      # The most that Intel's library allows. `tunic pccs` renews the certificate each week.
      pck_cache_expire_hours: 2160
  when: prepare_quote_provider
  notify: Restart aesmd

- name: Trust the PCCS's certificate
  ansible.builtin.copy:
    src: "{{ prepare_pccs_ca }}"
    dest: /usr/local/share/ca-certificates/tunic-pccs.crt
    mode: "0644"
    validate: openssl x509 -noout -in %s
  when: prepare_pccs_ca | length > 0
  notify: [Rebuild the store of certificates, Restart aesmd]

- name: Stop trusting a certificate that the inventory no longer names
  ansible.builtin.file:
    path: /usr/local/share/ca-certificates/tunic-pccs.crt
    state: absent
  when: prepare_pccs_ca | length == 0
  notify: [Rebuild the store of certificates, Restart aesmd]
