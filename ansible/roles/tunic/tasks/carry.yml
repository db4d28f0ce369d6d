---
- name: Make an offer for each {{ tunic_purpose }}
  tunic.fleet.handover:
    purpose: "{{ tunic_purpose }}"
    step: offer
  register: tunic_offered

- name: Encrypt the state to each enclave that verifies
  tunic.fleet.handover:
    purpose: "{{ tunic_purpose }}"
    step: give
  register: tunic_given

- name: Take the state, and keep it dormant
  tunic.fleet.handover:
    purpose: "{{ tunic_purpose }}"
    step: take
