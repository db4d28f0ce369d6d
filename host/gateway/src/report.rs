//! What a sync has found and done.

use std::fmt;

use serde::Serialize;
use tunic_attest::TunnelKey;

use crate::interface::Interface;
use crate::judge::{Judge, Judged, Verdict};
use crate::plan::{Action, Change, Plan};

#[derive(Serialize)]
pub struct Report {
    pub ok: bool,
    /// `None`, like the next two, without a usable policy.
    pub simulated: Option<bool>,
    pub policy_version: Option<u64>,
    pub policy_expires: Option<u64>,
    pub interface: String,
    gateway: TunnelKey,
    dry_run: bool,
    changed: bool,
    pub nodes: Vec<Judged>,
    changes: Vec<Change>,
}

impl Report {
    pub fn new(interface: &Interface, judge: &Judge, plan: Plan, dry_run: bool) -> Self {
        let policy = judge.policy.as_ref();
        Self {
            ok: plan.nodes.iter().all(|node| node.verdict == Verdict::Admitted),
            simulated: policy.map(|policy| policy.is_simulated()),
            policy_version: policy.map(|policy| policy.version),
            policy_expires: policy.map(|policy| policy.expires),
            interface: interface.name.clone(),
            gateway: interface.key,
            dry_run,
            changed: !plan.changes.is_empty(),
            nodes: plan.nodes,
            changes: plan.changes,
        }
    }
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Admitted => "admitted",
            Self::Refused => "refused",
            Self::Unchecked => "unchecked",
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.simulated == Some(true) {
            writeln!(f, "{}", tunic_trust::SIMULATED)?;
        }
        writeln!(f, "Gateway {} on {}", self.gateway, self.interface)?;
        let width = self.nodes.iter().map(|node| node.name.len()).max().unwrap_or_default();
        for Judged { name, verdict, check, detail, key, addresses, .. } in &self.nodes {
            write!(f, "  {name:<width$}  {:<9}  ", verdict.name())?;
            let addresses: Vec<_> = addresses.iter().map(|address| address.0.to_string()).collect();
            match check.zip(detail.as_ref()) {
                Some((check, detail)) if key.is_some() => {
                    writeln!(f, "keeps its peer; {check}: {detail}")?
                }
                Some((check, detail)) => writeln!(f, "{check}: {detail}")?,
                None => writeln!(f, "{}", addresses.join(", "))?,
            }
        }
        for Change { action, node, key, .. } in &self.changes {
            let (would, done) = match action {
                Action::Add => ("Would add", "Added"),
                Action::Update => ("Would update", "Updated"),
                Action::Reset => ("Would reset", "Reset"),
                Action::Remove => ("Would remove", "Removed"),
            };
            let owner = node.as_ref().map(|node| format!(" of {node}")).unwrap_or_default();
            writeln!(f, "{} the peer {key}{owner}.", if self.dry_run { would } else { done })?;
        }
        if self.changed { Ok(()) } else { writeln!(f, "No peer has changed.") }
    }
}
