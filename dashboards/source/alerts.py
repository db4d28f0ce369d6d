"""The alerts.

A new one needs a section under its name in docs/runbooks.md, a case in tests/test_alerts.py and,
if one host can judge it, the same verdict in host/tunic/src/status/alerts.rs.
"""

from dataclasses import dataclass
from typing import Literal

from .queries import JOB, WITHOUT_STANDBY, fill, time_left

HOST = "{{ $labels.instance }}"
NODE = "{{ $labels.node }} on " + HOST
LEFT = "{{ $value | humanizeDuration }} left"
SHARE = "{{ $value | humanizePercentage }}"


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Literal["critical", "warning"]
    # How long the query must hold before the alert fires.
    wait: str
    summary: str
    query: str

    def rule(self) -> dict[str, object]:
        return {
            "alert": self.name,
            "expr": fill(self.query),
            "for": self.wait,
            "labels": {"job": JOB, "severity": self.severity},
            "annotations": {
                "summary": self.summary,
                "runbook_url": f"runbooks.md#{self.name.lower()}",
            },
        }


def share(metric: str, matcher: str, whole: str, limit: str) -> str:
    """The share of `whole` that the matching part of `metric` has, where it exceeds `limit`."""
    # `by` would drop the labels that a team has given the host, and routes its alerts by.
    per_node = "sum without (action, reason, type)"
    part = f"{per_node} (increase({metric}{{@scope,{matcher}}}[@window]))"
    total = f"{per_node} (increase({whole}{{@scope}}[@window]))"
    return f"({part} > @least_failures) / {total} > {limit}"


def lost(metric: str) -> str:
    flag = f'{metric}{{@scope,type=~"@watched_flags"}}'
    return f"{flag} == 0 and max_over_time({flag}[@flag_memory]) == 1"


AVAILABILITY = [
    Alert(
        "TunicNoHosts",
        "critical",
        "5m",
        "Prometheus knows no host of the fleet",
        "absent(up{@scope})",
    ),
    Alert("TunicHostDown", "critical", "3m", f"{HOST} does not answer", "up{@scope} == 0"),
    Alert(
        "TunicCollectorStale",
        "critical",
        "3m",
        f"{HOST} has no current metrics of its nodes",
        """up{@scope} == 1 unless on (instance)
        time() - tunic_status_timestamp_seconds{@scope} <= @collector_age""",
    ),
    Alert("TunicNodeDown", "critical", "3m", f"{NODE} is down", "tunic_node_up{@scope} == 0"),
    Alert(
        "TunicCutOff",
        "critical",
        "15m",
        f"{NODE} runs, but does not reach the network",
        # An idle client stops fetching the consensus.
        f"""(tunic_bootstrapped{{@scope}} == 0 or {time_left("consensus")} < -@consensus_grace)
        unless on (instance, node) tunic_node_info{{@scope,role="client"}}""",
    ),
    Alert(
        "TunicTransportDown",
        "critical",
        "3m",
        f"The obfs4 of {NODE} is down",
        "tunic_node_transport_up{@scope} == 0",
    ),
    Alert(
        "TunicRestartLoop",
        "critical",
        "1m",
        f"{NODE} keeps restarting",
        "increase(tunic_node_restarts_total{@scope}[@window]) >= @restarts",
    ),
    Alert(
        "TunicStandbyMissing",
        "warning",
        "15m",
        f"No other host could take over {NODE}",
        WITHOUT_STANDBY,
    ),
]

RELAYING = [
    Alert(
        "TunicNotRunning",
        "critical",
        "15m",
        f"The consensus does not list {NODE} as Running",
        """tor_relay_flag{@scope,type="Running"} == 0
        and on (instance, node) tunic_node_info{@scope,role=~"relay|authority"}""",
    ),
    Alert(
        "TunicSybilFlag",
        "critical",
        "15m",
        f"{NODE} has the Sybil flag",
        'tor_relay_flag{@scope,type="Sybil"} == 1',
    ),
    Alert(
        "TunicFlagLost",
        "warning",
        "15m",
        NODE + " has lost the {{ $labels.type }} flag",
        f"""({lost("tor_relay_flag")} or {lost("tunic_relay_flag")})
        and on (instance, node) tor_relay_flag{{@scope,type="Running"}} == 1""",
    ),
    Alert(
        "TunicPortsExhausted",
        "critical",
        "1m",
        f"{NODE} finds no free port for its connections",
        "increase(tor_relay_load_tcp_exhaustion_total{@scope}[@window]) > 0",
    ),
    Alert(
        "TunicDnsTimeouts",
        "warning",
        "15m",
        f"{SHARE} of the DNS queries of {NODE} time out",
        share(
            "tor_relay_exit_dns_error_total",
            'reason="tor_timeout"',
            "tor_relay_exit_dns_query_total",
            "@dns_timeout_share",
        ),
    ),
    Alert(
        "TunicOnionskinsDropped",
        "warning",
        "15m",
        f"{NODE} drops {SHARE} of its circuit handshakes",
        share(
            "tor_relay_load_onionskins_total",
            'action="dropped"',
            "tor_relay_load_onionskins_total",
            "@dropped_onionskin_share",
        ),
    ),
    Alert(
        "TunicLookupsRefused",
        "warning",
        "15m",
        f"{NODE} refuses onion-service lookups",
        "increase(tunic_hsdir_refused_total{@scope}[@window]) > @least_failures",
    ),
    Alert(
        "TunicDescriptorsEvicted",
        "warning",
        "15m",
        f"{NODE} drops onion descriptors for lack of room",
        "increase(tunic_hsdir_evictions_total{@scope}[@window]) > @least_failures",
    ),
    Alert(
        "TunicCertificateNotRenewed",
        "warning",
        "15m",
        NODE + " has not renewed its {{ $labels.type }} certificate: " + LEFT,
        f"{time_left('certificate')} < @certificate_warning",
    ),
    Alert(
        "TunicCertificateExpiring",
        "critical",
        "5m",
        "The {{ $labels.type }} certificate of " + f"{NODE} has {LEFT}",
        f"{time_left('certificate')} < @certificate_critical",
    ),
]

ATTESTATION = [
    Alert(
        "TunicMeasurementNotInPolicy",
        "critical",
        "5m",
        f"The policy does not accept the build of {NODE}",
        "tunic_measurement_accepted{@scope} == 0",
    ),
    Alert(
        "TunicNotAttested",
        "critical",
        "5m",
        f"The evidence of {NODE} fails the check " + "{{ $labels.verdict }}",
        'tunic_attestation_info{@scope,verdict!~"attested|measurement"}',
    ),
    Alert(
        "TunicTcbOutOfDate",
        "warning",
        "5m",
        f"The CPU of {NODE} is " + "{{ $labels.status }}",
        'tunic_tcb_info{@scope,status=~"OutOfDate.*"}',
    ),
    Alert(
        "TunicCollateralExpiring",
        "warning",
        "15m",
        f"The collateral of {NODE} has {LEFT}",
        f"{time_left('collateral')} < @collateral_warning",
    ),
    Alert(
        "TunicPolicyExpiring",
        "warning",
        "15m",
        f"The policy of {NODE} has {LEFT}",
        f"{time_left('policy')} < @policy_warning",
    ),
    Alert(
        "TunicMeasurementExpiring",
        "warning",
        "15m",
        f"The policy is withdrawing the build of {NODE}: {LEFT}",
        f"{time_left('measurement')} < @measurement_warning",
    ),
    Alert(
        "TunicSgxUnavailable",
        "critical",
        "5m",
        f"SGX on {HOST} lacks: " + "{{ $labels.part }}",
        """tunic_sgx_support{@scope} == 0
        and on (instance) tunic_node_info{@scope,platform="sgx"}""",
    ),
]

CLOCK = [
    Alert(
        "TunicClockTampered",
        "critical",
        "1m",
        f"The firmware's clock of {NODE} has caught out: " + "{{ $labels.source }}",
        "increase(tunic_clock_tampering_total{@scope}[@window]) > 0",
    ),
    Alert(
        "TunicClockLapsing",
        "critical",
        "5m",
        f"No time server answers {NODE}, which stops when its anchor lapses",
        """tunic_clock_anchor_age_seconds{@scope}
        > @anchor_age_share * tunic_clock_anchor_max_age_seconds{@scope}""",
    ),
]

TUNNELS = [
    Alert(
        "TunicTunnelDown",
        "critical",
        "3m",
        f"{NODE} has no session with its gateway",
        "tunic_tunnel_up{@scope} == 0",
    ),
    Alert(
        "TunicForwarderDown",
        "critical",
        "3m",
        f"The forwarder of {HOST} does not answer, or has no link",
        "tunic_forwarder_up{@scope} == 0 or tunic_forwarder_link_up{@scope} == 0",
    ),
    Alert(
        "TunicNotAdmitted",
        "critical",
        "5m",
        "{{ $labels.node }} is {{ $labels.verdict }} at the gateway " + HOST,
        'tunic_gateway_node_info{@scope,verdict!="admitted"}',
    ),
    Alert(
        "TunicGatewayStale",
        "critical",
        "3m",
        f"The gateway {HOST} has stopped verifying its nodes",
        "time() - tunic_gateway_sync_timestamp_seconds{@scope} > @gateway_age",
    ),
]

WEB = [
    Alert(
        "TunicBackEndDown",
        "critical",
        "3m",
        f"The back end of {NODE} takes no connection",
        "tunic_web_back_end_up{@scope} == 0",
    ),
    Alert(
        "TunicWebCertificateExpiring",
        "warning",
        "15m",
        f"The TLS certificate of {NODE} has {LEFT}",
        f"{time_left('web_certificate')} < @web_certificate_warning",
    ),
]

GROUPS = {
    "tunic-availability": AVAILABILITY,
    "tunic-relaying": RELAYING,
    "tunic-attestation": ATTESTATION,
    "tunic-clock": CLOCK,
    "tunic-tunnels": TUNNELS,
    "tunic-web": WEB,
}
