---
argument_specs:
  main:
    short_description: Run the forwarder of a host's secureTCP nodes
    description:
      - The role C(tunic) runs this one, once its plan has checked these variables.
      - A host has a forwarder if it has O(tunic_forwarder_address).
    options:
      tunic_forwarder_address:
        type: str
        description:
          - The forwarder's own IPv4 address with its prefix length, such as C(192.0.2.2/24).
          - The kernel must not have it too.
      tunic_forwarder_router:
        type: str
        description: The next hop to gateways outside that prefix.
      tunic_forwarder_interface:
        type: str
        description: An interface to share with the kernel, through af_packet.
      tunic_forwarder_pci:
        type: str
        description:
          - Or a NIC for DPDK alone, such as C(0000:03:00.0).
          - Bind it to vfio-pci and reserve huge pages first.
      tunic_forwarder_drivers:
        type: list
        elements: str
        default: []
        description: Debian's packages with that NIC's driver, such as C(librte-net-ixgbe23).
      tunic_forwarder_cpu:
        type: int
        default: 0
        description: The CPU to run on.
