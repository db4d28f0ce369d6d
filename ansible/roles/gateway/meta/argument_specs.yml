---
argument_specs:
  main:
    short_description: Run a WireGuard gateway for secureTCP nodes
    description:
      - The role C(tunic) runs this one, once its plan has checked these variables.
      - A host of the group C(tunic) is a gateway if it has O(tunic_gateway_address). It needs no
        SGX, and has neither instances nor standbys.
    options:
      tunic_gateway_address:
        type: str
        description: The IPv4 address at which forwarders reach it.
      tunic_gateway_port:
        type: int
        default: 51820
        description: WireGuard's UDP port.
      tunic_gateway_networks:
        type: list
        elements: str
        description:
          - The IPv4 and IPv6 prefixes from which its nodes have their addresses.
          - Your network must route them to this host.
