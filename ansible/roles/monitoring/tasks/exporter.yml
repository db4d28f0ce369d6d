---
# One that the team runs already is left alone, and gets none of our metrics.
- name: Keep Debian's package from starting an exporter that is open to all
  ansible.builtin.file:
    path: /etc/systemd/system/prometheus-node-exporter.service
    src: /dev/null
    state: link
    follow: false
  when: not monitoring_found.results[1].stat.exists

- name: Install node exporter
  ansible.builtin.apt:
    name: [openssl, prometheus-node-exporter]
    install_recommends: false
    update_cache: "{{ not monitoring_found.results[1].stat.exists }}"
    lock_timeout: 300

- name: Make the exporter's folder
  ansible.builtin.file:
    path: "{{ monitoring_exporter_dir }}"
    state: directory
    group: prometheus
    mode: "0750"

- name: Make the exporter's key, which never leaves this host
  ansible.builtin.command:
    argv: "{{ monitoring_make_certificate + monitoring_options }}"
    creates: "{{ monitoring_exporter_identity }}.crt"
  vars:
    monitoring_options:
      - -subj
      - /CN=exporter {{ inventory_hostname | hash('sha1') }}
      - -addext
      - extendedKeyUsage=serverAuth
      - -addext
      - subjectAltName={{ 'IP' if monitoring_address_is_ip | bool else 'DNS' }}:{{ monitoring_address }}
      - -keyout
      - "{{ monitoring_exporter_identity }}.key"
      - -out
      - "{{ monitoring_exporter_identity }}.crt"
  register: monitoring_exporter_key

- name: Serve the Prometheus servers alone
  when: not (ansible_check_mode and (monitoring_client_key is changed or monitoring_exporter_key is changed))
  block:
    - name: Let the exporter read its key and certificate
      ansible.builtin.file:
        path: "{{ monitoring_exporter_identity }}.{{ item }}"
        group: prometheus
        mode: "0640"
      loop: [key, crt]

    - name: Configure the exporter
      ansible.builtin.template:
        src: "{{ item | basename }}.j2"
        dest: "{{ item }}"
        mode: "0644"
      loop:
        - "{{ monitoring_exporter_dir }}/clients.pem"
        - "{{ monitoring_exporter_dir }}/web.yml"
        - /etc/systemd/system/tunic-exporter.service
      register: monitoring_exporter_files

    - name: Run the exporter
      ansible.builtin.systemd_service:
        name: tunic-exporter.service
        enabled: true
        daemon_reload: "{{ monitoring_exporter_files is changed }}"
        state: "{{ 'restarted' if monitoring_exporter_files is changed or monitoring_exporter_key is changed else 'started' }}"

    - name: Run the collector
      ansible.builtin.systemd_service:
        name: tunic-status.timer
        enabled: true
        state: started

    - name: Read the exporter's certificate
      ansible.builtin.slurp:
        src: "{{ monitoring_exporter_identity }}.crt"
      register: monitoring_exporter_certificate
