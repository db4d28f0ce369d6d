"""The dashboards. Panels fill a row from the left; it is 24 wide."""

from . import attestation, fleet, hosts, relay, tunnels

BOARDS = [fleet.BOARD, relay.BOARD, attestation.BOARD, hosts.BOARD, tunnels.BOARD]
