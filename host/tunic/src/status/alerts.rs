//! The alerts of dashboards/source/alerts.py, judged on the host and without their waiting times.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tunic_attest::Role;
use tunic_attest::text::utc;
use tunic_node::platform::PlatformKind;

use super::history::{Counter, History};
use super::metrics::Metrics;
use super::node::{Node, State};
use super::report::Row;
use super::sgx::Sgx;
use crate::node::health::BACK_END_UP;
use Severity::{Critical, Warning};

/// Only a gateway has this metric.
pub const GATEWAY_SYNC: &str = "tunic_gateway_sync_timestamp_seconds";

/// Each is explained in dashboards/thresholds.toml.
#[derive(Deserialize)]
pub struct Thresholds {
    pub window: u64,
    pub flag_memory: u64,
    restarts: u64,
    watched_flags: Vec<String>,
    dns_timeout_share: f64,
    dropped_onionskin_share: f64,
    least_failures: u64,
    certificate_warning: u64,
    certificate_critical: u64,
    web_certificate_warning: u64,
    collateral_warning: u64,
    policy_warning: u64,
    measurement_warning: u64,
    collector_age: u64,
    gateway_age: u64,
    consensus_grace: u64,
    anchor_age_share: f64,
}

impl Thresholds {
    pub fn built_in() -> Result<Self> {
        toml::from_str(include_str!("../../../../dashboards/thresholds.toml"))
            .context("this command was built with a faulty dashboards/thresholds.toml")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Critical,
    Warning,
}

#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub alert: String,
    pub severity: Severity,
    pub detail: String,
}

fn problem(alert: &str, severity: Severity, detail: impl Into<String>) -> Problem {
    Problem { alert: alert.into(), severity, detail: detail.into() }
}

pub fn of_node(node: &Node, history: &History, limits: &Thresholds, now: u64) -> Vec<Problem> {
    if node.state == State::Standby {
        return Vec::new();
    }
    let down = (node.state == State::Down).then(|| problem("TunicNodeDown", Critical, &node.fault));
    let mut problems = Vec::from_iter(down);
    problems.extend(reach(node, limits, now));
    problems.extend(attestation(node));
    problems.extend(anchor(node, limits));
    problems.extend(flags(node, history, limits));
    problems.extend(expiries(node, limits, now));
    problems.extend(rates(node, history, limits));
    problems
}

/// The only signs of life of a node that no consensus lists.
fn reach(node: &Node, limits: &Thresholds, now: u64) -> Vec<Problem> {
    let mut problems = Vec::new();
    let expires = node.metrics.sum("tunic_consensus_expiry_timestamp_seconds");
    let is_stale = expires.is_some_and(|at| now.saturating_sub(at) > limits.consensus_grace);
    let is_client = node.status.iter().any(|status| status.setup.role == Role::Client);
    if !is_client && (is_stale || node.metrics.sum("tunic_bootstrapped") == Some(0)) {
        let detail = if is_stale { "it gets no new consensus" } else { "it has not bootstrapped" };
        problems.push(problem("TunicCutOff", Critical, detail));
    }
    if node.metrics.sum("tunic_tunnel_up") == Some(0) {
        problems.push(problem("TunicTunnelDown", Critical, "it has no session with its gateway"));
    }
    if node.metrics.sum(BACK_END_UP) == Some(0) {
        problems.push(problem("TunicBackEndDown", Critical, "its back end takes no connection"));
    }
    if node.transport_runs == Some(false) {
        problems.push(problem("TunicTransportDown", Critical, "its obfs4 does not run"));
    }
    problems
}

fn attestation(Node { metrics, .. }: &Node) -> Vec<Problem> {
    let mut problems = Vec::new();
    if metrics.sum("tunic_measurement_accepted") == Some(0) {
        let detail = "the policy does not accept its build";
        problems.push(problem("TunicMeasurementNotInPolicy", Critical, detail));
    }
    let verdict = metrics.info("tunic_attestation_info", "verdict");
    if let Some(check) = verdict.filter(|it| !["attested", "measurement"].contains(it)) {
        let detail = format!("its evidence fails the check {check}");
        problems.push(problem("TunicNotAttested", Critical, detail));
    }
    let status = metrics.info("tunic_tcb_info", "status");
    if let Some(status) = status.filter(|status| status.starts_with("OutOfDate")) {
        problems.push(problem("TunicTcbOutOfDate", Warning, format!("its CPU is {status}")));
    }
    problems
}

fn anchor(Node { metrics, .. }: &Node, limits: &Thresholds) -> Option<Problem> {
    let age = metrics.sum("tunic_clock_anchor_age_seconds")?;
    let life = metrics.sum("tunic_clock_anchor_max_age_seconds")?;
    let detail = format!("no time server answers, and it stops in {} s", life.saturating_sub(age));
    (age as f64 > limits.anchor_age_share * life as f64)
        .then(|| problem("TunicClockLapsing", Critical, detail))
}

fn flags(node: &Node, history: &History, limits: &Thresholds) -> Vec<Problem> {
    let is_watched = |flag: &str| limits.watched_flags.iter().any(|watched| watched == flag);
    let is_running = node.flags().any(|flag| flag == ("Running", true));
    let judge = |(flag, has)| match (flag, has) {
        ("Running", false) if node.is_listed() => {
            Some(problem("TunicNotRunning", Critical, "the consensus does not list it as Running"))
        }
        ("Sybil", true) => Some(problem("TunicSybilFlag", Critical, "it has the Sybil flag")),
        (_, false) if is_running && is_watched(flag) && history.had_flag(node, flag) => {
            Some(problem("TunicFlagLost", Warning, format!("it has lost the {flag} flag")))
        }
        _ => None,
    };
    node.flags().filter_map(judge).collect()
}

fn expiries(Node { metrics, .. }: &Node, limits: &Thresholds, now: u64) -> Vec<Problem> {
    let watched = [
        ("TunicCertificateNotRenewed", Warning, "certificate", limits.certificate_warning),
        ("TunicCertificateExpiring", Critical, "certificate", limits.certificate_critical),
        ("TunicWebCertificateExpiring", Warning, "web_certificate", limits.web_certificate_warning),
        ("TunicCollateralExpiring", Warning, "collateral", limits.collateral_warning),
        ("TunicPolicyExpiring", Warning, "policy", limits.policy_warning),
        ("TunicMeasurementExpiring", Warning, "measurement", limits.measurement_warning),
    ];
    let mut problems = Vec::new();
    for (alert, severity, what, least) in watched {
        for (kind, at) in metrics.by(&format!("tunic_{what}_expiry_timestamp_seconds"), "type") {
            if at < now + least {
                let (what, tense) = (format!("{kind} {what}"), if at < now { "d" } else { "s" });
                let detail =
                    format!("its {} expire{tense} at {}", what.trim().replace('_', " "), utc(at));
                problems.push(problem(alert, severity, detail));
            }
        }
    }
    problems
}

fn rates(node: &Node, history: &History, limits: &Thresholds) -> Vec<Problem> {
    let rise = |counter| history.increase(node, counter);
    let exceeds = |part, whole, share: f64| {
        rise(part) > limits.least_failures && rise(part) as f64 > share * rise(whole) as f64
    };
    let mut problems = Vec::new();
    let mut raise = |alert, severity, counter, what| {
        let detail = format!("{} {what} in {} minutes", rise(counter), limits.window / 60);
        problems.push(problem(alert, severity, detail));
    };
    if rise(Counter::Restarts) >= limits.restarts {
        raise("TunicRestartLoop", Critical, Counter::Restarts, "restarts");
    }
    if rise(Counter::PortExhaustions) > 0 {
        let what = "connections found no free port";
        raise("TunicPortsExhausted", Critical, Counter::PortExhaustions, what);
    }
    if exceeds(Counter::DnsTimeouts, Counter::DnsQueries, limits.dns_timeout_share) {
        raise("TunicDnsTimeouts", Warning, Counter::DnsTimeouts, "DNS queries timed out");
    }
    if exceeds(Counter::DroppedOnionskins, Counter::Onionskins, limits.dropped_onionskin_share) {
        let what = "circuit handshakes were dropped";
        raise("TunicOnionskinsDropped", Warning, Counter::DroppedOnionskins, what);
    }
    if rise(Counter::RefusedLookups) > limits.least_failures {
        raise("TunicLookupsRefused", Warning, Counter::RefusedLookups, "lookups were refused");
    }
    if rise(Counter::EvictedDescriptors) > limits.least_failures {
        let what = "onion descriptors were dropped";
        raise("TunicDescriptorsEvicted", Warning, Counter::EvictedDescriptors, what);
    }
    if rise(Counter::ClockTamperings) > 0 {
        let what = "signs of tampering with its clock";
        raise("TunicClockTampered", Critical, Counter::ClockTamperings, what);
    }
    problems
}

pub fn of_host(
    sgx: &Sgx,
    nodes: &[Node],
    collected_at: Option<u64>,
    limits: &Thresholds,
    now: u64,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut running = nodes.iter().filter(|node| node.state != State::Standby);
    let is_real = |node: &Node| node.status.iter().any(|it| it.platform == PlatformKind::Sgx);
    if running.any(is_real) && !sgx.missing().is_empty() {
        let detail = format!("SGX lacks: {}; `tunic doctor` has the fix", sgx.missing().join(", "));
        problems.push(problem("TunicSgxUnavailable", Critical, detail));
    }
    if let Some(at) = collected_at.filter(|at| now.saturating_sub(*at) > limits.collector_age) {
        let detail = format!("the collector last ran at {}", utc(at));
        problems.push(problem("TunicCollectorStale", Critical, detail));
    }
    problems
}

pub fn of_forwarder(metrics: &Metrics) -> Option<Problem> {
    let faults = [
        ("tunic_forwarder_up", "the forwarder does not answer"),
        ("tunic_forwarder_link_up", "the forwarder's NIC has no link"),
    ];
    let (_, detail) = faults.into_iter().find(|(name, _)| metrics.sum(name) == Some(0))?;
    Some(problem("TunicForwarderDown", Critical, detail))
}

pub fn of_gateway(metrics: &Metrics, limits: &Thresholds, now: u64) -> Vec<Problem> {
    let mut problems = Vec::new();
    let synced_at = metrics.sum(GATEWAY_SYNC);
    if let Some(at) = synced_at.filter(|at| now.saturating_sub(*at) > limits.gateway_age) {
        let detail = format!("the gateway last verified its nodes at {}", utc(at));
        problems.push(problem("TunicGatewayStale", Critical, detail));
    }
    for labels in metrics.series("tunic_gateway_node_info") {
        let label = |name: &str| labels.get(name).map_or("", String::as_str);
        if label("verdict") != "admitted" {
            let detail = format!("{} is {}: {}", label("node"), label("verdict"), label("check"));
            problems.push(problem("TunicNotAdmitted", Critical, detail));
        }
    }
    problems
}

/// Judges one node by the nodes of all the other hosts.
pub fn of_fleet(row: &Row, elsewhere: &[&Row]) -> Option<Problem> {
    let is_covered = elsewhere.iter().any(|it| it.ready_standby && it.identity == row.identity);
    (row.wants_standby && !is_covered)
        .then(|| problem("TunicStandbyMissing", Warning, "no other host could take it over"))
}
