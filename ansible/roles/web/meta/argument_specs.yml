---
argument_specs:
  main:
    short_description: Get certificates for the instances in the role web
    description:
      - The role C(tunic) deploys, upgrades and removes them like any instance, and runs this one.
      - Their settings are under C(web) in its C(tunic_instances).
    options:
      tunic_web_certificates:
        type: str
        description:
          - The controller's folder in which a deploy saves C(NAME.csr), and finds the signed chain
            C(NAME.pem). A chain from ACME is copied to C(NAME.acme.pem).
          - The default is C(certificates) in the records' folder.
