---
- name: Make the folder for downloads
  ansible.builtin.file:
    path: "{{ prepare_intel_folder }}"
    state: directory
    mode: "0755"

- name: Look for a source of Gramine's that the host has already # noqa: command-instead-of-module
  ansible.builtin.command:
    argv: [apt-get, indextargets, --no-release-info, --format, $(REPO_URI)]
  register: prepare_sources
  changed_when: false

- name: Add Gramine's repository
  when:
    - prepare_gramine_packages | length > 0
    - prepare_gramine_url.rstrip('/') ~ '/' not in prepare_sources.stdout_lines
  block:
    - name: Download Gramine's keyring
      ansible.builtin.get_url:
        url: "{{ prepare_gramine_key_url }}"
        dest: "{{ prepare_folder }}/gramine.keyring"
        force: true
        mode: "0644"

    - name: Trust Gramine's repository under its pinned keys
      ansible.builtin.include_tasks: source.yml
      vars:
        prepare_source:
          name: gramine
          uri: "{{ prepare_gramine_url }}"
          offered: "{{ prepare_folder }}/gramine.keyring"
          variable: prepare_gramine_fingerprints

- name: Add Intel's repository
  block:
    - name: Download Intel's archive
      ansible.builtin.get_url:
        url: "{{ prepare_intel_url }}"
        dest: "{{ prepare_intel_folder }}/archive.tgz"
        checksum: "{{ prepare_intel_checksum }}"
        force: "{{ prepare_upgrade }}"
        mode: "0644"
      register: prepare_archive

    # Nothing in it is trusted until apt has checked its signature.
    - name: Unpack Intel's archive
      ansible.builtin.unarchive:
        src: "{{ prepare_intel_folder }}/archive.tgz"
        dest: "{{ prepare_intel_folder }}"
        remote_src: true
        extra_opts: [--no-same-owner, --no-same-permissions]
        creates: "{{ omit if prepare_archive is changed else prepare_intel_repository }}"

    - name: Trust Intel's repository under its pinned keys
      ansible.builtin.include_tasks: source.yml
      vars:
        prepare_source:
          name: intel-sgx
          uri: "file:{{ prepare_intel_repository }}"
          offered: "{{ prepare_intel_repository }}/keys/intel-sgx.key"
          variable: prepare_intel_fingerprints

    # Intel's packages for Ubuntu, which Gramine's manual has people add, sort higher.
    - name: Prefer these packages to another system's
      ansible.builtin.copy:
        dest: /etc/apt/preferences.d/tunic-intel-sgx
        content: "Package: sgx-* libsgx-*\nPin: origin \"\"\nPin-Priority: 700\n"
        mode: "0644"
  rescue:
    - name: Forget the archive, so that the next run downloads it anew
      ansible.builtin.file:
        path: "{{ prepare_intel_folder }}"
        state: absent

    - name: Stop without Intel's repository
      ansible.builtin.fail:
        msg: Intel's repository was not added. The cause is above.
