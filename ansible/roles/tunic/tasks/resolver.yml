---
# Where resolvconf is installed, Debian's unbound would forward to the host's resolvers, and then
# take their place.
- name: Keep unbound and the host's resolvers apart
  ansible.builtin.lineinfile:
    path: /etc/default/unbound
    regexp: "^{{ item }}="
    line: "{{ item }}=false"
    create: true
    mode: "0644"
  loop: [RESOLVCONF, USE_RESOLVCONF_FORWARDS]

# unbound only recommends the root's trust anchor, and does not start without it.
- name: Install unbound
  ansible.builtin.apt:
    name: [dns-root-data, unbound]
  when: not ansible_check_mode

- name: Run it
  ansible.builtin.systemd:
    name: unbound
    enabled: true
    state: started
  when: not ansible_check_mode
