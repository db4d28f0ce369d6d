"""The hosts: SGX, standbys and resources."""

from ..panels import Board, Graph, Table
from .shared import HEAP, TOP_ROW, UP, YES

BOARD = Board(
    "hosts",
    "Tunic: hosts",
    {
        **TOP_ROW,
        "SGX": [
            Table(
                "Hosts",
                "Whether Prometheus can scrape them.",
                "up{@scope}",
                {"instance": "Host", "Value": "State"},
                words=UP,
                width=6,
            ),
            Table(
                "SGX support",
                "The CPU, its BIOS switch, flexible launch control, the device and aesmd.",
                "min by (instance) (tunic_sgx_support{@scope})",
                {"instance": "Host", "Value": "Complete"},
                words=YES,
                width=6,
            ),
            Table(
                "Standbys",
                "Dormant nodes, and whether the policy would let each be promoted.",
                "tunic_standby_ready{@scope}",
                {"node": "Standby of", "instance": "Kept on", "Value": "Ready"},
                words=YES,
                empty="None",
            ),
            Graph(
                "Enclave memory",
                "Heaps that outgrow the EPC are paged, which is slow. Without SGX the EPC is 0.",
                {
                    "{{instance}}: heaps": "sum by (instance) (tunic_enclave_heap_bytes{@scope})",
                    "{{instance}}: EPC": "tunic_sgx_epc_bytes{@scope}",
                },
                "bytes",
            ),
            HEAP,
        ],
        "Resources": [
            Graph(
                "CPU",
                "The share of all cores that is in use.",
                {
                    "{{instance}}": """1 - avg by (instance)
                      (rate(node_cpu_seconds_total{@scope,mode="idle"}[$__rate_interval]))"""
                },
                "percentunit",
            ),
            Graph(
                "Memory available",
                "The EPC is not part of it.",
                {"{{instance}}": "node_memory_MemAvailable_bytes{@scope}"},
                "bytes",
            ),
            Graph(
                "Disk available",
                "On the fullest file system. A node that cannot write cannot renew its keys.",
                {
                    "{{instance}}": """min by (instance)
                      (node_filesystem_avail_bytes{@scope} / node_filesystem_size_bytes{@scope})"""
                },
                "percentunit",
            ),
            Graph(
                "TCP sockets",
                "In use on the host.",
                {"{{instance}}": "node_sockstat_TCP_inuse{@scope}"},
            ),
        ],
    },
)
