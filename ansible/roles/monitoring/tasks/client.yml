---
- name: Make the client key, which never leaves its server
  delegate_to: "{{ item }}"
  run_once: true # noqa: run-once[task] The playbook keeps the linear strategy.
  block:
    - name: Make the folders on the Prometheus servers
      ansible.builtin.file:
        path: "{{ monitoring_prometheus_dir }}/hosts"
        state: directory
        mode: "0755"
      loop: "{{ monitoring_prometheus_hosts }}"

    - name: Make the key and its certificate
      ansible.builtin.command:
        argv: "{{ monitoring_make_certificate + monitoring_options }}"
        creates: "{{ monitoring_prometheus_dir }}/client.crt"
      vars:
        monitoring_options:
          - -subj
          - /CN=prometheus {{ item | hash('sha1') }}
          - -addext
          - extendedKeyUsage=clientAuth
          - -keyout
          - "{{ monitoring_prometheus_dir }}/client.key"
          - -out
          - "{{ monitoring_prometheus_dir }}/client.crt"
      loop: "{{ monitoring_prometheus_hosts }}"
      register: monitoring_client_key

    - name: Let Prometheus read them
      ansible.builtin.file:
        path: "{{ monitoring_prometheus_dir }}/{{ monitoring_pair[1] }}"
        group: "{{ monitoring_prometheus_group }}"
        mode: "0640"
      delegate_to: "{{ monitoring_pair[0] }}"
      loop: "{{ monitoring_prometheus_hosts | product(['client.key', 'client.crt']) | list }}"
      loop_control:
        loop_var: monitoring_pair
      when: not (ansible_check_mode and monitoring_client_key is changed)

    - name: Read the certificate
      ansible.builtin.slurp:
        src: "{{ monitoring_prometheus_dir }}/client.crt"
      loop: "{{ monitoring_prometheus_hosts }}"
      register: monitoring_clients
      when: not (ansible_check_mode and monitoring_client_key is changed)
