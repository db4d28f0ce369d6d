//! Gauges and counters in Prometheus' text format.
//!
//! Node exporter drops a whole file for one bad line or repeated series. Nothing that is held here
//! can print as either.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use tunic_protocol::metrics::family;

/// How the names of a node's metrics start.
const NODES: [&str; 2] = ["tor_", "tunic_"];

/// Ours. A node that could say these could silence the alerts about others.
const COLLECTORS: [&str; 6] = [
    "tunic_forwarder_",
    "tunic_gateway_",
    "tunic_node_",
    "tunic_sgx_",
    "tunic_standby_",
    "tunic_status_",
];

pub type Labels = BTreeMap<String, String>;

/// The series of a metric that have one of the listed values for each label in `with`, and none of
/// those in `without`.
#[derive(Deserialize)]
pub struct Selector {
    metric: String,
    #[serde(default)]
    with: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    without: BTreeMap<String, Vec<String>>,
}

#[derive(Default)]
pub struct Metrics(BTreeMap<String, Family>);

#[derive(Clone, Default)]
struct Family {
    help: String,
    is_counter: bool,
    samples: BTreeMap<Labels, u64>,
}

impl Metrics {
    /// Reads what a MetricsPort says.
    pub fn parse(text: &str) -> Self {
        Self::parse_if(text, |name| {
            let starts = |prefix: &&str| name.starts_with(prefix);
            NODES.iter().any(starts) && !COLLECTORS.iter().any(starts)
        })
    }

    /// Reads the metrics whose names start with `prefix`.
    pub fn parse_only(prefix: &str, text: &str) -> Self {
        Self::parse_if(text, |name| name.starts_with(prefix))
    }

    /// Values are whole numbers; other lines are left out.
    fn parse_if(text: &str, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut metrics = Self::default();
        for line in text.lines() {
            let comment = |kind| line.strip_prefix(kind)?.split_once(' ');
            if let Some((name, help)) = comment("# HELP ") {
                metrics.family(name).help = help.replace('\\', "");
            } else if let Some((name, kind)) = comment("# TYPE ") {
                metrics.family(name).is_counter = kind == "counter";
            } else if let Some((name, labels, value)) = parse_sample(line) {
                metrics.family(name).samples.insert(labels, value);
            }
        }
        metrics.0.retain(|name, family| is_wanted(name) && !family.samples.is_empty());
        metrics
    }

    fn family(&mut self, name: &str) -> &mut Family {
        self.0.entry(name.into()).or_default()
    }

    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        value: impl Into<u64>,
    ) {
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let family = self.family(name);
        family.help = help.into();
        family.samples.insert(labels, value.into());
    }

    pub fn counter(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: u64) {
        self.gauge(name, help, labels, value);
        self.family(name).is_counter = true;
    }

    /// Adds the samples of `other`, with the labels that `relabel` leaves them.
    pub fn extend(&mut self, other: &Self, relabel: impl Fn(&mut Labels)) {
        for (name, theirs) in &other.0 {
            let empty = || Family { samples: BTreeMap::new(), ..theirs.clone() };
            let family = self.0.entry(name.clone()).or_insert_with(empty);
            for (mut labels, value) in theirs.samples.clone() {
                relabel(&mut labels);
                family.samples.insert(labels, value);
            }
        }
    }

    /// Each sample of `name`: its value for `label`, and its own.
    pub fn by(&self, name: &str, label: &str) -> Vec<(&str, u64)> {
        let samples = self.0.get(name).into_iter().flat_map(|family| &family.samples);
        samples.map(|(labels, &value)| (labels.get(label).map_or("", |it| it), value)).collect()
    }

    /// The labels and the value of each sample that `selector` picks.
    pub fn select(&self, selector: &Selector) -> impl Iterator<Item = (&Labels, u64)> {
        let samples = self.0.get(&selector.metric).into_iter().flat_map(|family| &family.samples);
        samples.map(|(labels, &value)| (labels, value)).filter(|(labels, _)| {
            let has = |(label, values): (&String, &Vec<String>)| {
                labels.get(label).is_some_and(|value| values.contains(value))
            };
            selector.with.iter().all(has) && !selector.without.iter().any(has)
        })
    }

    /// The sum of the samples of `name`, if there are any.
    pub fn sum(&self, name: &str) -> Option<u64> {
        self.0.get(name)?.samples.values().copied().reduce(u64::saturating_add)
    }

    /// The `label` of a metric that exists only for its labels.
    pub fn info(&self, name: &str, label: &str) -> Option<&str> {
        self.by(name, label).first().map(|(value, _)| *value)
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// tor escapes nothing in a label, and puts no quote in one.
fn parse_sample(line: &str) -> Option<(&str, Labels, u64)> {
    let (series, value) = line.rsplit_once(' ')?;
    let (name, mut rest) = series.split_once('{').unwrap_or((series, "}"));
    let mut labels = Labels::new();
    while rest != "}" {
        let (label, after) = rest.split_once("=\"").filter(|(label, _)| is_name(label))?;
        let (text, after) = after.split_once('"')?;
        if !text.is_empty() {
            labels.insert(label.into(), text.into());
        }
        rest = after.strip_prefix(',').unwrap_or(after);
    }
    is_name(name).then_some((name, labels, value.parse().ok()?))
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, Family { help, is_counter, samples }) in &self.0 {
            let samples = samples.iter().map(|(labels, value)| {
                (labels.iter().map(|(label, text)| (&**label, &**text)).collect(), value)
            });
            f.write_str(&family(name, help, *is_counter, samples))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_well_formed_samples_of_ours_pass_and_each_once() {
        let said = "# HELP tor_a A\\\n# TYPE tor_a counter\ntor_a{type=\"OR listener\",b=\"c\"} 1\n\
                    # TYPE tor_a counter\ntor_a{b=\"c\",type=\"OR listener\"} 2\ntor_a{b=\"c} 3\n\
                    tor_a{__name__=\"up\"} 4\ntor_b-c 5\ntor_d NaN\nnode_load1 6\n<html>\n\
                    tunic_standby_ready 1\ntunic_forwarder_up 1\ntunic_status_timestamp_seconds 9";
        assert_eq!(
            Metrics::parse(said).to_string(),
            "# HELP tor_a A\n# TYPE tor_a counter\ntor_a{b=\"c\",type=\"OR listener\"} 2\n"
        );
    }
}
