//! Which of a fleet's nodes a new version would shut out, by the evidence in its records.
//!
//! The playbooks have verified that evidence. This is advice, and checks no signature again.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use dcap_qvl::quote::Quote;
use serde::Deserialize;
use tunic_attest::text::{printable, utc};
use tunic_attest::{Builds, Check, Collateral, Evidence, Measurement, Policy};
use tunic_common::text;
use tunic_trust::read_collateral;

use crate::tcb::{Machine, early_beside};

#[derive(Deserialize)]
struct Record {
    name: String,
    host: String,
    #[serde(default)]
    removed: bool,
    standby_host: Option<String>,
}

struct Node {
    evidence: Evidence,
    machine: Machine,
    build: Measurement,
}

/// A sentence for each node that `next` refuses and `held` does not, and for each that we cannot judge.
pub(super) fn shut_out(records: &Path, held: &Policy, next: &Policy) -> Result<Vec<String>> {
    let files = fs::read_dir(records.join("nodes")).with_context(|| {
        format!("{} has no folder `nodes`, as a fleet's records do", records.display())
    })?;
    let mut files: Vec<_> = files.flatten().map(|file| file.path()).collect();
    files.retain(|file| file.extension().is_some_and(|it| it == "json"));
    files.sort();
    let standard = records.join("collateral.json");
    let bundles = [early_beside(&standard), standard];
    let bundles: Vec<_> = bundles.iter().rev().flat_map(|it| read_collateral(it)).collect();
    // A grace time only puts the refusal off.
    let times = |policy: &Policy| {
        [next.issued, next.issued.max(policy.out_of_date_until.map_or(0, |it| it + 1))]
    };

    let (mut lines, mut unknown) = (Vec::new(), Vec::new());
    for file in files {
        let record: Record = text::parse_json(&text::read("record", &file, 1 << 20)?)
            .with_context(|| format!("{} is damaged", file.display()))?;
        if record.removed {
            continue;
        }
        let evidence = records.join("evidence");
        let own = (
            format!("{} on {}", record.name, record.host),
            Node::read(&evidence.join(&record.name)),
        );
        let standby =
            record.standby_host.zip(Node::read(&evidence.join(format!("{}.standby", record.name))));
        let standby = standby
            .map(|(host, node)| (format!("the standby of {} on {host}", record.name), Some(node)));
        for (name, node) in [own].into_iter().chain(standby) {
            let name = printable(&name, 200);
            let judge = |policy: &Policy| {
                let refusals = times(policy).map(|at| node.as_ref()?.refusal(policy, &bundles, at));
                Some([refusals[0].clone()?, refusals[1].clone()?])
            };
            match (judge(held).unwrap_or_default(), judge(next)) {
                (_, None) => unknown.push(name),
                ([None, _], Some([Some(cause), _])) => {
                    lines.push(format!("Shuts out {name}: {cause}."))
                }
                ([None, None], Some([_, Some(cause)])) => {
                    lines.push(format!("Shuts out {name} from {}: {cause}.", utc(times(next)[1])));
                }
                _ => {}
            }
        }
    }
    if !unknown.is_empty() {
        lines.push(format!(
            "Cannot tell whether it shuts out {}: the records lack their evidence, or collateral of \
             TCB evaluation {} or later. The playbook `verify` fetches both, if Intel has that one.",
            unknown.join(", "),
            next.min_tcb_evaluation
        ));
    }
    Ok(lines)
}

impl Node {
    fn read(file: &Path) -> Option<Self> {
        let evidence = Evidence::from_document(&fs::read(file).ok()?).ok()??;
        let build = Measurement(Quote::parse(evidence.quote()).ok()?.report.as_sgx()?.mr_enclave);
        Some(Self { machine: Machine::of_quote(evidence.quote()).ok()?, build, evidence })
    }

    /// Why `policy` refuses it with its TCB judged `at` that time, if it does. `None` if none of
    /// `bundles` can tell.
    fn refusal(&self, policy: &Policy, bundles: &[Collateral], at: u64) -> Option<Option<String>> {
        let mut standings = bundles.iter().filter_map(|bundle| self.machine.standing(bundle));
        let standing = standings.find(|it| it.tcb.evaluation >= policy.min_tcb_evaluation)?;
        let claims = self.evidence.dangerously_unverified_claims();
        let refusal =
            Builds::from(policy).accepts_machine(self.machine.id, &standing.tcb, at).err();
        // A standby's offer is as old as the standby, so it says nothing of today's TCB.
        let is_standby = claims.statement.node().is_none();
        if let Some(refusal) = refusal.filter(|it| !is_standby || it.check == Check::Machine) {
            // Its advice is for whoever has no more than the quote.
            let what = refusal.detail.split(';').next().unwrap_or_default();
            let cause = standing.cause.filter(|_| refusal.check == Check::TcbStatus);
            let why = cause.map(|it| {
                format!(": by TCB evaluation {}, {}", standing.tcb.evaluation, it.words()[1])
            });
            return Some(Some(format!("{what}{}", why.unwrap_or_default())));
        }
        let build = policy.accepts(&claims.program, &self.build, tunic_common::now());
        let Some(node) = claims.statement.node() else {
            return Some(build.err().map(|it| it.detail));
        };
        let refusal = build
            .and_then(|()| policy.accepts_tunnel(claims.role, node.tunnel.as_ref()))
            .and_then(|()| policy.accepts_clock(claims));
        let shortfall =
            policy.min_birth.shortfall(&claims.origin).filter(|_| !policy.allow_imported);
        let shortfall = shortfall.map(|cause| format!("its identity {cause}"));
        Some(refusal.err().map(|refusal| refusal.detail).or(shortfall))
    }
}
