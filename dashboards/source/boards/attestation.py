"""Evidence, policies, collateral and admission."""

from ..panels import Board, Graph, Stat, Table, zero_is_good
from ..queries import time_left
from .shared import (
    COLLATERAL,
    POLICY,
    SIMULATED,
    SIMULATED_NODES,
    TOP_ROW,
    WHERE,
    count,
    joined,
    rate,
)

BOARD = Board(
    "attestation",
    "Tunic: attestation",
    {
        **TOP_ROW,
        "Our nodes": [
            Stat("Attested", "They pass their own policy.", count("tunic_attested{@scope} == 1")),
            Stat(
                "TCB out of date",
                "Nodes whose CPU needs newer microcode or firmware.",
                count('tunic_tcb_info{@scope,status=~"OutOfDate.*"}'),
                colours=zero_is_good("orange"),
            ),
            Stat(
                "Oldest policy", "The lowest version in force.", "min(tunic_policy_version{@scope})"
            ),
            POLICY,
            COLLATERAL,
            SIMULATED_NODES,
            Table(
                "Evidence",
                "Each node's verdict on itself. `tunic verify` gives an outsider's.",
                joined(
                    "tunic_policy_version{@scope}",
                    tunic_attestation_info="verdict",
                    tunic_tcb_info="status",
                    tunic_node_info="platform, measurement",
                ),
                {
                    **WHERE,
                    "verdict": "Verdict",
                    "status": "TCB",
                    "Value": "Policy",
                    "platform": "Platform",
                    "measurement": "Measurement",
                },
                words={**SIMULATED, "attested": ("attested", "green")},
                width=24,
            ),
            Graph(
                "Nodes by build",
                "An upgrade moves them from one measurement to the next.",
                {
                    "{{build}}": """count by (build) (label_replace(
                      tunic_node_info{@scope}, "build", "$1", "measurement", "(.{8}).*"))"""
                },
            ),
            Graph(
                "Time left",
                "Until the first expiry of each kind. A measurement has one while it is withdrawn.",
                {
                    "{{what}}": " or ".join(
                        f'label_replace(min({time_left(what)}), "what", "{what}", "", "")'
                        for what in ("policy", "collateral", "certificate", "measurement")
                    )
                },
                "s",
            ),
        ],
        "Trusted clock": [
            Graph(
                "Clocks",
                "How many nodes run on the firmware's clock, and how many of them saw tampering.",
                {
                    "trusted": count("tunic_clock_trusted{@scope}"),
                    "saw tampering": count(
                        "sum by (node) (tunic_clock_tampering_total{@scope}) > 0"
                    ),
                },
                width=24,
            ),
        ],
        "Admission, on a network that checks evidence": [
            Graph(
                "Relays in the vote",
                "What each of our authorities made of them.",
                {"{{node}}: {{result}}": "tunic_vote_relays{@scope}"},
                empty="No authority in this fleet",
                width=8,
            ),
            Graph(
                "Refusals",
                "Of relays' descriptors, votes and links, by the check that failed.",
                {"{{check}}": rate("tunic_refusals_total", "check")},
                "ops",
                width=8,
            ),
            Graph(
                "Links",
                "Those whose peer was asked for evidence.",
                {"{{result}}": rate("tunic_links_total", "result")},
                "ops",
                width=8,
            ),
        ],
    },
)
