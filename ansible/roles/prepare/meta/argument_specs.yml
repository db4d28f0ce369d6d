---
argument_specs:
  main:
    short_description: Prepare a Debian 12 host for SGX
    description:
      - Installs Gramine and Intel's DCAP packages from their makers' repositories, under pinned keys.
      - Starts aesmd, points it at a PCCS, and makes the groups that own the SGX devices.
      - Makes the clock slew, as a backward step disturbs an enclave.
    options:
      tunic_pccs_url:
        description: The PCCS that knows this host's CPU, such as C(https://pccs.example.org:8081).
        type: str
        required: true
      tunic_pccs_ca:
        description: >-
          A PEM file on the controller with the PCCS's certificate or its issuer's; a relative path starts from the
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
        description: Where its keyring is. The default is C(gramine-keyring-bookworm.gpg) in the repository.
        type: str
      prepare_gramine_fingerprints:
        description: The primary keys that may sign that repository. Any other key in the keyring is dropped.
        type: list
        elements: str
        default: [EA3C2D624681AC968521587A5EE1171912234070]
      prepare_gramine_packages:
        description: >-
          What to install from it. Nodes have their own Gramine, so this only brings tools such as
          C(gramine-sgx-quote-view). An empty list leaves the repository out.
        type: list
        elements: str
        default: [gramine]
      prepare_intel_url:
        description: The archive in which Intel publishes its apt repository for Debian 12, or a copy of it.
        type: str
        default: https://download.01.org/intel-sgx/latest/linux-latest/distro/Debian12/sgx_debian_local_repo.tgz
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
