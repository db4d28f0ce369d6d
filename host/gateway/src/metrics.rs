//! A report in Prometheus' text format.

use std::collections::BTreeMap;

use tunic_attest::{Check, TunnelKey};
use tunic_protocol::metrics::family;

use crate::interface::Traffic;
use crate::judge::Judged;
use crate::report::Report;

/// The labels that follow `interface`, and a value.
type Samples<'a> = Vec<(Vec<(&'a str, &'a str)>, u64)>;

pub fn render<'a>(report: &'a Report, traffic: &BTreeMap<TunnelKey, Traffic>, now: u64) -> String {
    let one = |value: Option<u64>| Samples::from_iter(value.map(|value| (Vec::new(), value)));
    let label = |node: &'a Judged| vec![("node", node.name.as_str())];
    let nodes = || report.nodes.iter();
    let seen = |pick: fn(&Traffic) -> u64| -> Samples {
        nodes().filter_map(|node| Some((label(node), pick(traffic.get(&node.key?)?)))).collect()
    };
    let name = |node: &Judged| node.check.as_ref().map(Check::to_string).unwrap_or_default();
    let checks: Vec<_> = nodes().map(name).collect();
    let info = nodes().zip(&checks).map(|(node, check)| {
        let (verdict, check) = (node.verdict.name(), check.as_str());
        (vec![("node", node.name.as_str()), ("verdict", verdict), ("check", check)], 1)
    });
    let has_peer = |node: &'a Judged| (label(node), node.key.is_some().into());
    let collateral_expires = nodes().filter_map(|node| node.valid_until).min();

    let families = [
        ("sync_timestamp_seconds", "When the newest sync ended", one(Some(now))),
        ("simulated", "Whether a simulated root is trusted", one(report.simulated.map(u64::from))),
        ("policy_version", "The policy that the gateway judges by", one(report.policy_version)),
        ("policy_expiry_timestamp_seconds", "When the policy expires", one(report.policy_expires)),
        ("collateral_expiry_timestamp_seconds", "When collateral expires", one(collateral_expires)),
        ("node_info", "The verdict on a node, and the failed check", info.collect()),
        ("peer", "Whether a node is a peer of the interface", nodes().map(has_peer).collect()),
        ("handshake_timestamp_seconds", "A peer's newest handshake", seen(|it| it.handshake_at)),
        ("received_bytes_total", "Bytes from a peer", seen(|it| it.received)),
        ("sent_bytes_total", "Bytes to a peer", seen(|it| it.sent)),
    ];
    let mut text = String::new();
    for (name, help, mut samples) in families {
        samples.iter_mut().for_each(|it| it.0.insert(0, ("interface", &report.interface)));
        text += &family(&format!("tunic_gateway_{name}"), help, name.ends_with("_total"), samples);
    }
    text
}
