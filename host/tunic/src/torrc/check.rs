//! Judges a torrc as the enclave will: first by its table, then by tor's own checks.

use std::path::Path;

use anyhow::{Context, Result};
use tunic_attest::SignedPolicy;
use tunic_attest::policy::PolicyFile;
use tunic_common::text;
use tunic_torrc::{Entry, Kind, Paths, Placement, Role};

use super::descriptor::Prediction;
use super::flatten::Torrc;
use super::inputs::Inputs;
use super::report::Report;
use super::{bridge, faults, geoip, names, slips, tor};

/// An authority's policy always lists its network's authorities. Without any such line, tor would
/// hold the torrc to the public network's rules, which forbid a private address.
const SOME_AUTHORITY: &str = "DirAuthority any orport=9001 \
    v3ident=1111111111111111111111111111111111111111 192.0.2.1:9030 \
    2222222222222222222222222222222222222222";

/// The report on a torrc whose node has no policy yet.
pub fn without_policy(tor: &Path, torrc: &Torrc, place: Placement) -> Result<Report> {
    let policy = match place.role {
        Role::Authority => tor::entries(tor, SOME_AUTHORITY.as_bytes())?,
        _ => Vec::new(),
    };
    with_effective(tor, torrc, place, &policy, &[])
}

/// The report on a torrc under the policy in `file`, whose signatures are the node's to check.
pub fn under_policy(tor: &Path, torrc: &Torrc, place: Placement, file: &Path) -> Result<Report> {
    let policy = PolicyFile::parse(&text::read("policy", file, SignedPolicy::MAX_LEN)?)
        .and_then(|file| file.dangerously_unverified_policy())
        .with_context(|| format!("cannot use {}", file.display()))?;
    let policy = tor::entries(tor, policy.tor_options.join("\n").as_bytes())?;
    with_effective(tor, torrc, place, &policy, &policy)
}

/// The report under `policy` and, if the torrc passes, the text that tor would get under `shown`.
fn with_effective(
    tor: &Path,
    torrc: &Torrc,
    place: Placement,
    policy: &[Entry],
    shown: &[Entry],
) -> Result<Report> {
    let inputs = Inputs::collect(torrc);
    let mut report = check(tor, torrc, &inputs, policy, place)?;
    let effective = place.judge(&inputs.entries, shown, &paths_in("/node")).ok();
    report.effective = effective.filter(|_| report.ok).map(|effective| effective.text);
    Ok(report)
}

/// The report on a torrc with its inputs, under a policy's entries.
pub fn check(
    tor: &Path,
    torrc: &Torrc,
    inputs: &Inputs,
    policy: &[Entry],
    place: Placement,
) -> Result<Report> {
    // tor's own check would look the names up.
    let names = if place.in_tunnel { names::in_tunnel(&torrc.entries) } else { Vec::new() };
    if !names.is_empty() {
        return Ok(Report::new(torrc, place.role, names));
    }
    let scratch = tempfile::tempdir().context("cannot make a temporary folder; check TMPDIR")?;
    let mut findings = faults::all(tor, &inputs.entries, policy, place, scratch.path())?;
    let descriptor = Prediction::of(torrc, place.role);
    if findings.iter().all(|finding| finding.kind != Kind::Refused) {
        findings.extend(inputs.notices.clone());
        findings.extend(geoip::findings(torrc, policy));
        findings.extend(slips::findings(torrc));
        findings.extend(bridge::findings(torrc).into_iter().filter(|_| place.role == Role::Bridge));
        findings.extend(descriptor.as_ref().and_then(|it| it.finding(torrc)));
    }
    if findings.iter().any(|finding| finding.kind == Kind::Refused) {
        findings.retain(|finding| finding.kind == Kind::Refused);
    }
    let mut report = Report::new(torrc, place.role, findings);
    report.descriptor = descriptor.map(Box::new);
    Ok(report)
}

/// The enclave's folders, as if they were under `root`.
pub fn paths_in(root: &str) -> Paths {
    let [data, keys, onion, inputs, output] =
        ["data", "keys", "onion", "inputs", "output"].map(|name| format!("{root}/{name}"));
    Paths { data, keys, onion, inputs, output }
}
