---
- name: Make an offer for each {{ tunic_purpose }}
  tunic.fleet.handover:
    purpose: "{{ tunic_purpose }}"
    step: offer
  register: tunic_offered

- name: Hand out the collateral for any new CPU model
  tunic.fleet.trust:
  register: tunic_trusted

- name: Encrypt the state to each enclave that verifies
  tunic.fleet.handover:
    purpose: "{{ tunic_purpose }}"
    step: give
  register: tunic_given

- name: Take the state, and keep it dormant
  tunic.fleet.handover:
    purpose: "{{ tunic_purpose }}"
    step: take
