---
# Any module can return facts, which outrank the inventory. A hostile host could thus choose which
# of the controller's files it is sent. What set_fact sets outranks facts.
- name: Refuse facts that pose as our variables
  ansible.builtin.assert:
    that: ansible_facts | select('match', 'tunic_|prepare_|inventory_dir$') | list | length == 0
    fail_msg: This host has returned a fact named like one of our variables. Treat it as broken into.
    quiet: true

- name: Fix the file to send before the host has a say
  ansible.builtin.set_fact:
    prepare_pccs_ca: >-
      {{ [inventory_dir | default('.', true), tunic_pccs_ca | expanduser] | path_join
         if tunic_pccs_ca | default('', true) else '' }}

- name: Find out which system the host runs
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", distribution, platform]

- name: Check that the makers have packages for it
  ansible.builtin.assert:
    that: ansible_facts.distribution_release in prepare_systems and ansible_facts.architecture == 'x86_64'
    fail_msg: This role knows the repositories for Debian 12 and 13 and Ubuntu 24.04, on x86-64.
    quiet: true

- name: Check the PCCS's address
  ansible.builtin.assert:
    that: tunic_pccs_url | default('', true) is match('https?://[^/ ][!-~]*$')
    fail_msg: tunic_pccs_url must be a URL such as https://pccs.example.org:8081.
    quiet: true
  when: prepare_quote_provider

# apt reads no source at all while it has one under two keyrings.
- name: Take out the sources that an earlier run has left
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ prepare_apt_files }}"

- name: Install what checks the makers' keys
  ansible.builtin.apt:
    name: [ca-certificates, gpg]
    cache_valid_time: 86400

- name: Find out whether the makers' packages are installed
  ansible.builtin.command:
    argv: "{{ ['dpkg-query', '--show', '--showformat=${db:Status-Status} ', '--'] + prepare_packages }}"
  register: prepare_installed
  changed_when: false
  failed_when: false
  check_mode: false

- name: Make the groups that own the SGX devices
  ansible.builtin.group:
    name: "{{ item }}"
    system: true
  loop: [sgx, sgx_prv]

# A dry run has no downloads to check.
- name: Install the makers' packages
  ansible.builtin.include_tasks: packages.yml
  when:
    - not ansible_check_mode
    - prepare_upgrade or prepare_installed.stdout.split() != ['installed'] * prepare_packages | length

- name: Set up quoting
  ansible.builtin.import_tasks: quoting.yml

- name: Keep the clock from stepping back
  ansible.builtin.import_tasks: clock.yml
  when: prepare_slew_clock

- name: Restart what has changed
  ansible.builtin.meta: flush_handlers

- name: Examine the host
  ansible.builtin.include_tasks: doctor.yml
  when: prepare_doctor and not ansible_check_mode
