//! What the collector remembers, so that `tunic status` can judge rates as Prometheus does.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tunic_common::files;

use super::alerts::Thresholds;
use super::node::Node;

const FILE: &str = "history.json";
const MAX_LEN: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counter {
    Restarts,
    PortExhaustions,
    DnsQueries,
    DnsTimeouts,
    Onionskins,
    DroppedOnionskins,
    RefusedLookups,
    EvictedDescriptors,
    ClockTamperings,
}

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// `None` on a host without a collector.
    pub collected_at: Option<u64>,
    nodes: BTreeMap<String, Past>,
}

#[derive(Default, Serialize, Deserialize)]
struct Past {
    /// Times and values within the window.
    counters: BTreeMap<Counter, Vec<(u64, u64)>>,
    /// When the node last had each flag.
    flags: BTreeMap<String, u64>,
}

impl History {
    /// A history that is missing or damaged starts afresh.
    pub fn load(folder: &Path) -> Self {
        let json = files::read("history", &folder.join(FILE), MAX_LEN).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        files::write(&folder.join(FILE), serde_json::to_vec(self)?)
    }

    /// Adds the present, and forgets what is too old and the nodes that are gone.
    pub fn record(&mut self, nodes: &[Node], limits: &Thresholds, now: u64) {
        self.collected_at = Some(now);
        self.nodes.retain(|name, _| nodes.iter().any(|node| node.name == *name));
        for node in nodes {
            let past = self.nodes.entry(node.name.clone()).or_default();
            for (counter, value) in counters(node) {
                let samples = past.counters.entry(counter).or_default();
                samples.retain(|(at, _)| now.abs_diff(*at) <= limits.window);
                samples.extend(value.map(|value| (now, value)));
            }
            past.flags.retain(|_, at| now.abs_diff(*at) <= limits.flag_memory);
            let held = node.flags().filter(|(_, has)| *has);
            past.flags.extend(held.map(|(flag, _)| (flag.into(), now)));
        }
    }

    /// How much a counter rose within the window. One that fell has started again from zero.
    pub fn increase(&self, node: &Node, counter: Counter) -> u64 {
        let samples = self.nodes.get(&node.name).and_then(|past| past.counters.get(&counter));
        let values = || samples.into_iter().flatten().map(|(_, value)| *value);
        let steps = values().zip(values().skip(1));
        steps.map(|(old, new)| new.checked_sub(old).unwrap_or(new)).fold(0, u64::saturating_add)
    }

    pub fn had_flag(&self, node: &Node, flag: &str) -> bool {
        self.nodes.get(&node.name).is_some_and(|past| past.flags.contains_key(flag))
    }
}

fn counters(Node { metrics, restarts, .. }: &Node) -> [(Counter, Option<u64>); 9] {
    let (onionskins, dns_errors) =
        ("tor_relay_load_onionskins_total", "tor_relay_exit_dns_error_total");
    [
        (Counter::Restarts, *restarts),
        (Counter::PortExhaustions, metrics.sum("tor_relay_load_tcp_exhaustion_total")),
        (Counter::DnsQueries, metrics.sum("tor_relay_exit_dns_query_total")),
        (Counter::DnsTimeouts, metrics.sum_where(dns_errors, "reason", "tor_timeout")),
        (Counter::Onionskins, metrics.sum(onionskins)),
        (Counter::DroppedOnionskins, metrics.sum_where(onionskins, "action", "dropped")),
        (Counter::RefusedLookups, metrics.sum("tunic_hsdir_refused_total")),
        (Counter::EvictedDescriptors, metrics.sum("tunic_hsdir_evictions_total")),
        (Counter::ClockTamperings, metrics.sum("tunic_clock_tampering_total")),
    ]
}
