---
- name: Keep only the pinned keys for {{ prepare_source.name }}
  ansible.builtin.script:
    cmd: >-
      pin-keys {{ prepare_source.offered | quote }} /etc/apt/keyrings/tunic-{{ prepare_source.name }}.gpg
      {{ lookup('ansible.builtin.vars', prepare_source.variable) | map('quote') | join(' ') }}
  environment:
    PINNED_IN: "{{ prepare_source.variable }}"
  register: prepare_keys
  changed_when: "'changed' in prepare_keys.stdout"

- name: Add the source if those keys have signed it
  vars:
    prepare_source_file: /etc/apt/sources.list.d/tunic-{{ prepare_source.name }}.sources
  block:
    - name: Write the apt source for {{ prepare_source.name }}
      ansible.builtin.template:
        src: apt.sources.j2
        dest: "{{ prepare_source_file }}"
        mode: "0644"

    # The module cannot refresh one source alone, and passes over one that does not answer.
    - name: Check the signature of {{ prepare_source.name }} # noqa: command-instead-of-module
      ansible.builtin.command:
        argv:
          - apt-get
          - update
          - --error-on=any
          - --no-list-cleanup
          - --option=Dir::Etc::SourceList={{ prepare_source_file }}
          - --option=Dir::Etc::SourceParts=-
      changed_when: false
  rescue:
    - name: Stop without that source
      ansible.builtin.fail:
        msg: >-
          {{ prepare_source.uri }} does not answer, or no key in {{ prepare_source.variable }} has signed it.
          apt's message is above.
