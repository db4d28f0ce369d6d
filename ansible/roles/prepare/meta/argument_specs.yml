---
argument_specs:
  main:
    short_description: Prepare a host for SGX
    description:
      - Installs Intel's DCAP packages, under a pinned key, on Debian 12 or 13 or Ubuntu 24.04.
      - Starts aesmd, points it at a PCCS, and makes the groups that own the SGX devices.
      - Makes the clock slew, as a backward step disturbs an enclave.
    options:
      tunic_pccs_url:
        description: The PCCS that knows this host's CPU, such as C(https://pccs.example.org:8081).
        type: str
      prepare_quote_provider:
        description: >-
          Whether to write C(/etc/sgx_default_qcnl.conf). Turn it off to keep a cloud's own, such as Azure's;
          O(tunic_pccs_url) is then not needed.
        type: bool
        default: true
      tunic_pccs_ca:
        description: >-
          A PEM file on the controller with the certificate of the PCCS's CA; a relative path starts from the
          inventory's folder. Intel's library reads only the system's store, so the whole host will trust it.
        type: str
      prepare_pccs_verify:
        description: Whether aesmd checks the PCCS's TLS certificate. Intel signs what the PCCS serves either way.
        type: bool
        default: true
      prepare_gramine_url:
        description: Gramine's apt repository, or a mirror of it.
        type: str
        default: https://packages.gramineproject.io
      prepare_gramine_key_url:
        description: Where its keyring is. The default is C(gramine-keyring-CODENAME.gpg) in the repository.
        type: str
      prepare_gramine_fingerprints:
        description: The primary keys that may sign that repository. Any other key in the keyring is dropped.
        type: list
        elements: str
        default:
          - EA3C2D624681AC968521587A5EE1171912234070
          - 1CBF71E00FF0A5577A4EA6984B8D8EC2F8BE4647
          - 71807D6094DDF649D9591A53B951298EB73C9392
      prepare_gramine_packages:
        description: >-
          What to install from it. Nodes have their own Gramine, so C([gramine]) only brings tools such as
          C(gramine-sgx-quote-view).
        type: list
        elements: str
        default: []
      prepare_intel_url:
        description: The archive in which Intel publishes its apt repository for the host's system, or a copy.
        type: str
      prepare_intel_checksum:
        description: The archive's sum as C(sha256:HEX), to hold a fleet to one version.
        type: str
        default: ""
      prepare_intel_fingerprints:
        description: The primary keys that may sign that repository. The default one expires on 2027-03-20.
        type: list
        elements: str
        default: [150434D1488BF80308B69398E5C7F0FA1C6C6C3C]
      prepare_intel_packages:
        description: What to install from it.
        type: list
        elements: str
        default:
          - libsgx-aesm-ecdsa-plugin
          - libsgx-aesm-quote-ex-plugin
          - libsgx-dcap-default-qpl
          - sgx-aesm-service
          - sgx-pck-id-retrieval-tool
      prepare_upgrade:
        description: Download Intel's archive again, and upgrade the packages of both makers.
        type: bool
        default: false
      prepare_register:
        description: Install Intel's agent, which registers a server with Intel at each boot that needs it.
        type: bool
        default: false
      prepare_users:
        description: Existing users who may start enclaves, besides those of the instances.
        type: list
        elements: str
        default: []
      prepare_slew_clock:
        description: >-
          Have chrony slew the clock, leap seconds included. It replaces systemd-timesyncd; a host with ntpd is left
          as it is.
        type: bool
        default: true
      prepare_time_servers:
        description: NTP servers for chrony, besides those in its own files. Name any that only systemd-timesyncd knew.
        type: list
        elements: str
        default: []
      prepare_doctor:
        description: Where Tunic is installed, end with C(tunic doctor) and fail on what it finds.
        type: bool
        default: true
