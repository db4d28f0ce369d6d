---
# The sources last only for the installation. One that stayed would fail every `apt update` from the
# day on which its key expires.
- name: Install from the makers' repositories
  block:
    - name: Add the makers' repositories
      ansible.builtin.import_tasks: repositories.yml

    - name: Install from them
      ansible.builtin.apt:
        name: "{{ prepare_packages }}"
        state: "{{ 'latest' if prepare_upgrade else 'present' }}"
        install_recommends: false
      notify: Restart aesmd
  always:
    - name: Take the repositories out again
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ prepare_apt_files }}"
