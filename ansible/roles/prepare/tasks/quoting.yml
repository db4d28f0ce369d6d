---
- name: Make the groups that own the SGX devices
  ansible.builtin.group:
    name: "{{ item }}"
    system: true
  loop: [sgx, sgx_prv]

- name: Let the named users start enclaves
  ansible.builtin.command:
    argv: [adduser, --, "{{ item }}", sgx]
  environment:
    LC_ALL: C
  loop: "{{ prepare_users }}"
  register: prepare_member
  changed_when: "'already a member' not in prepare_member.stdout + prepare_member.stderr"

- name: Install aesmd and run it
  # On a new host, a dry run finds neither the packages nor their service.
  ignore_errors: "{{ ansible_check_mode }}"
  block:
    - name: Install the makers' packages
      ansible.builtin.apt:
        name: "{{ prepare_packages }}"
        state: "{{ 'latest' if prepare_upgrade else 'present' }}"
        install_recommends: false
      notify: Restart aesmd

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
      # A week of the PCCS's outage passes unnoticed.
      pck_cache_expire_hours: 168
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
