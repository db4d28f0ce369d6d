---
# This reaches the standbys' hosts also outside --limit.
- name: Open the standbys of this host's identities
  tunic.fleet.safeguard:
    step: prove
    keeper: "{{ item }}"
  delegate_to: "{{ item }}"
  loop: "{{ [] if tunic_plan.settings.maintain_without_standby else tunic_plan.keepers }}"
  register: tunic_proved
  ignore_unreachable: true
  when: not ansible_check_mode

- name: Open the originals of the standbys that it keeps
  tunic.fleet.safeguard:
    step: open
    owner: "{{ item }}"
  delegate_to: "{{ item }}"
  loop: "{{ [] if tunic_plan.settings.maintain_without_standby else tunic_plan.owners }}"
  register: tunic_opened
  ignore_unreachable: true
  when: not ansible_check_mode

- name: Make sure that the host can come back
  tunic.fleet.safeguard:
    step: before
  when: not ansible_check_mode

- name: Install the updates # noqa: package-latest
  ansible.builtin.apt:
    name: "{{ tunic_plan.settings.maintain_packages }}"
    state: latest
    update_cache: true
  when: tunic_plan.settings.maintain_packages is truthy

- name: Restart the host
  block:
    - name: Drain the nodes, and forget the cached PCK certificates
      tunic.fleet.drain:
        names: "{{ tunic_plan.nodes | map(attribute='name') }}"
        state: stopped

    - name: Run the operator's own tasks
      ansible.builtin.include_tasks: "{{ tunic_plan.settings.maintain_tasks }}"
      when: tunic_plan.settings.maintain_tasks is truthy

    - name: Reboot
      ansible.builtin.reboot:
        reboot_timeout: "{{ tunic_plan.settings.maintain_reboot_timeout }}"
  rescue:
    - name: Start the nodes again
      tunic.fleet.drain:
        names: "{{ tunic_plan.nodes | map(attribute='name') }}"
        state: started

    - name: Stop the roll
      ansible.builtin.fail:
        msg: "The nodes are running again. {{ ansible_failed_result.msg }}"

- name: Make sure that the host still has its keys
  tunic.fleet.safeguard:
    step: after
  when: not ansible_check_mode

- name: Wait for the nodes' units
  tunic.fleet.drain:
    names: "{{ tunic_plan.nodes | map(attribute='name') }}"
    state: started

- name: Install fresh collateral
  tunic.fleet.trust:
    fresh: true
  register: tunic_trusted

- name: Replace the tunnel keys that have been under older microcode
  tunic.fleet.tunnel_keys:
  when: tunic_plan.has_tunnels

- name: Show the nodes to their gateways
  ansible.builtin.import_tasks: admit.yml

- name: Wait until the nodes build circuits, stay up and verify
  tunic.fleet.attest:
    gate: true
  register: tunic_attested
