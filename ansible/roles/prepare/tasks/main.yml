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
    that: ansible_facts.distribution_release == 'bookworm' and ansible_facts.architecture == 'x86_64'
    fail_msg: This role knows the repositories for Debian 12 on x86-64 only.
    quiet: true

- name: Check the PCCS's address
  ansible.builtin.assert:
    that: tunic_pccs_url is match('https?://[^/ ][!-~]*$')
    fail_msg: tunic_pccs_url must be a URL such as https://pccs.example.org:8081.
    quiet: true

- name: Install what checks the makers' keys
  ansible.builtin.apt:
    name: [ca-certificates, gpg]
    cache_valid_time: 86400

- name: Make the folder for downloads
  ansible.builtin.file:
    path: "{{ prepare_intel_folder }}"
    state: directory
    mode: "0755"

# A dry run has no downloads to check.
- name: Add the makers' repositories
  ansible.builtin.include_tasks: repositories.yml
  when: not ansible_check_mode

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
