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
      tunic_gateway_resolvers:
        type: list
        elements: str
        description:
          - The addresses, private or the gateway's own, at which its nodes may use port 53.
          - By default, O(tunic_gateway_address). A public resolver elsewhere needs no entry.
      tunic_gateway_reachable:
        type: list
        elements: str
        default: []
        description:
          - The prefixes, private or the gateway's own, to which its nodes may connect at any port.
          - Every node's host can then reach them, and so can an exit's users where its policy allows.
