---
- name: Look for ntpd, whose servers and settings we leave alone
  ansible.builtin.stat:
    path: /usr/sbin/ntpd
  register: prepare_ntpd

- name: Have chrony slew the clock
  when: not prepare_ntpd.stat.exists
  # On a new host, a dry run finds neither the package nor its files.
  ignore_errors: "{{ ansible_check_mode }}"
  block:
    - name: Install chrony, in the place of systemd-timesyncd
      ansible.builtin.apt:
        name: chrony
        install_recommends: false

    # The last line on a subject wins, and conf.d is read first.
    - name: Let chrony step the clock only as it starts
      ansible.builtin.blockinfile:
        path: /etc/chrony/chrony.conf
        marker: "# {mark} tunic.fleet.prepare"
        block: |
          makestep 1 3
          leapsecmode slew
          {% for server in prepare_time_servers %}
          server {{ server }} iburst
          {% endfor %}
        validate: /usr/sbin/chronyd -p -f %s
      notify: Restart chrony

    - name: Start chrony at boot, and nodes only once it has set the clock
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        enabled: true
      loop: [chrony, chrony-wait]
