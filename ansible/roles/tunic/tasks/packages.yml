---
- name: Copy the packages to the host
  ansible.builtin.copy:
    src: "{{ item.file }}"
    dest: /var/cache/tunic/
    owner: root
    group: root
    mode: "0644"
  loop: "{{ tunic_packages | selectattr('file') }}"
  loop_control:
    label: "{{ item.name }}"

- name: Install the packages
  ansible.builtin.apt:
    deb: "{{ ('/var/cache/tunic/' ~ item.name) if item.file else omit }}"
    name: "{{ omit if item.file else item.name }}"
    allow_downgrade: true
  loop: "{{ tunic_packages }}"
  loop_control:
    label: "{{ item.name }}"
  when: not ansible_check_mode
