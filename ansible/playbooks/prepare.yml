---
- name: Prepare hosts for SGX
  hosts: tunic
  become: true
  gather_facts: false
  roles:
    - role: tunic.fleet.prepare
      when:
        - tunic_platform | default('sgx') == 'sgx'
        - not (tunic_gateway_address | default(''))
