//! A report in Prometheus' text format. Names are checked as they are read, so none needs escaping.

use std::collections::BTreeMap;

use tunic_attest::{Check, TunnelKey};

use crate::interface::Traffic;
use crate::judge::Judged;
use crate::report::Report;

/// The labels that follow `interface`, and a value.
type Samples = Vec<(String, u64)>;

pub fn render(report: &Report, traffic: &BTreeMap<TunnelKey, Traffic>, now: u64) -> String {
    let one = |value: Option<u64>| Samples::from_iter(value.map(|value| (String::new(), value)));
    let label = |node: &Judged| format!(",node=\"{}\"", node.name);
    let nodes = || report.nodes.iter();
    let seen = |pick: fn(&Traffic) -> u64| -> Samples {
        nodes().filter_map(|node| Some((label(node), pick(traffic.get(&node.key?)?)))).collect()
    };
    let info = |node: &Judged| {
        let (verdict, check) = (node.verdict.name(), node.check.map_or("", Check::name));
        (format!("{},verdict=\"{verdict}\",check=\"{check}\"", label(node)), 1)
    };
    let has_peer = |node: &Judged| (label(node), node.key.is_some().into());
    let collateral_expires = nodes().filter_map(|node| node.valid_until).min();

    let families = [
        ("sync_timestamp_seconds", "When the newest sync ended", one(Some(now))),
        ("simulated", "Whether a simulated root is trusted", one(report.simulated.map(u64::from))),
        ("policy_version", "The policy that the gateway judges by", one(report.policy_version)),
        ("policy_expiry_timestamp_seconds", "When the policy expires", one(report.policy_expires)),
        ("collateral_expiry_timestamp_seconds", "When collateral expires", one(collateral_expires)),
        ("node_info", "The verdict on a node, and the failed check", nodes().map(info).collect()),
        ("peer", "Whether a node is a peer of the interface", nodes().map(has_peer).collect()),
        ("handshake_timestamp_seconds", "A peer's newest handshake", seen(|it| it.handshake_at)),
        ("received_bytes_total", "Bytes from a peer", seen(|it| it.received)),
        ("sent_bytes_total", "Bytes to a peer", seen(|it| it.sent)),
    ];
    let mut text = String::new();
    for (name, help, samples) in families.iter().filter(|(_, _, samples)| !samples.is_empty()) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let name = format!("tunic_gateway_{name}");
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for (labels, value) in samples {
            text += &format!("{name}{{interface=\"{}\"{labels}}} {value}\n", report.interface);
        }
    }
    text
}
