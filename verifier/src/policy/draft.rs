//! The draft: a policy as the TOML that people edit.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Context, Result};
use serde::{Deserialize, Deserializer, de};
use tunic_attest::policy::{Bandwidth, BirthMinimum, Machines, Release, TrustedPath, TunnelTerms};
use tunic_attest::text::{parse_utc, utc};
use tunic_attest::{AttestationRoot, Measurement, Policy, TcbStatus};
use tunic_common::text::parse_toml;
use tunic_signing::{Drafting, check_sense};

use super::draft_trusted_path;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Draft {
    version: u64,
    issued: Option<Time>,
    expires: Time,
    #[serde(default)]
    programs: BTreeMap<String, Vec<DraftRelease>>,
    simulated_root: Option<String>,
    tcb_statuses: Option<Vec<TcbStatus>>,
    out_of_date_until: Option<Time>,
    #[serde(default)]
    min_tcb_evaluation: u32,
    machines: Option<Machines>,
    #[serde(default)]
    allow_imported: bool,
    #[serde(default)]
    min_birth: BirthMinimum,
    max_relays_per_cpu: Option<u32>,
    bandwidth: Option<Bandwidth>,
    #[serde(default, deserialize_with = "draft_trusted_path::parse")]
    trusted_path: Option<TrustedPath>,
    tunnel: Option<TunnelTerms>,
    #[serde(default)]
    tor_options: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DraftRelease {
    measurement: Measurement,
    until: Option<Time>,
    #[serde(default)]
    note: String,
}

struct Time(u64);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Datetime(time) => time.to_string(),
            other => other.to_string(),
        };
        parse_time(&text).map(Self).map_err(de::Error::custom)
    }
}

/// Reads a date, an RFC 3339 time, or seconds since 1970.
pub(super) fn parse_time(text: &str) -> Result<u64, &'static str> {
    // The bounds catch a date typed as 20270131, and milliseconds.
    const SECONDS: std::ops::Range<u64> = 1_000_000_000..253_402_300_800;
    let text = text.trim();
    let seconds = text.parse().ok().filter(|seconds| SECONDS.contains(seconds));
    seconds.or_else(|| parse_utc(text)).or_else(|| parse_utc(&format!("{text}T00:00:00Z"))).ok_or(
        "write a time as 2027-01-31 (midnight UTC), as 2027-01-31T12:00:00Z with its time zone, \
         or in seconds since 1970",
    )
}

/// Whether a draft has just the terms of `policy`.
pub(super) fn says(bytes: &[u8], policy: &Policy) -> bool {
    parse(bytes, policy.issued).is_ok_and(|same| same == *policy)
}

/// Reads a draft. One that gives no issue time is issued at `now`.
pub fn parse(bytes: &[u8], now: u64) -> Result<Policy> {
    let draft: Draft = parse_toml(bytes)?;
    let seconds = |time: Option<Time>| time.map(|time| time.0);
    let release = |DraftRelease { measurement, until, note }| Release {
        measurement,
        until: seconds(until),
        note,
    };
    let releases = |(name, list): (_, Vec<_>)| (name, list.into_iter().map(release).collect());
    let base = Policy::new(draft.version, seconds(draft.issued).unwrap_or(now), draft.expires.0);
    let root = draft.simulated_root.map(hex::decode).transpose();
    let root = root.context("simulated_root must be a certificate in hexadecimal")?;
    let policy = Policy {
        programs: draft.programs.into_iter().map(releases).collect(),
        attestation_root: root.map_or(AttestationRoot::Intel, AttestationRoot::Simulated),
        tcb_statuses: draft.tcb_statuses.unwrap_or(base.tcb_statuses),
        out_of_date_until: seconds(draft.out_of_date_until),
        min_tcb_evaluation: draft.min_tcb_evaluation,
        machines: draft.machines.filter(|machines| *machines != Machines::default()),
        allow_imported: draft.allow_imported,
        min_birth: draft.min_birth,
        max_relays_per_cpu: draft.max_relays_per_cpu,
        bandwidth: draft.bandwidth,
        trusted_path: draft.trusted_path,
        tunnel: draft.tunnel,
        tor_options: draft.tor_options,
        ..base
    };
    check_sense(&policy)?;
    Ok(policy)
}

/// Writes a draft with all of `policy` but its issue time. What is unset appears as a comment.
pub fn render(policy: &Policy) -> String {
    let options: String =
        policy.tor_options.iter().map(|it| format!("  {},\n", quoted(it))).collect();
    let mut lines = vec![
        "# A draft for `tunic policy sign`. docs/policy.md explains each field.".into(),
        "# Raise the version with every change.".into(),
        format!("version = {}", policy.version),
        format!("expires = {}\n", utc(policy.expires)),
        format!("tcb_statuses = {}", array(&policy.tcb_statuses)),
        optional("out_of_date_until", policy.out_of_date_until.map(utc), &utc(policy.expires)),
        format!("min_tcb_evaluation = {}", policy.min_tcb_evaluation),
        format!("allow_imported = {}", policy.allow_imported),
        optional("max_relays_per_cpu", policy.max_relays_per_cpu, "8"),
        format!("\n# One torrc line each.\ntor_options = [\n{options}]"),
    ];
    if let AttestationRoot::Simulated(der) = &policy.attestation_root {
        lines.push("\n# SIMULATED: this protects nothing. Delete it to trust Intel's root.".into());
        lines.push(format!("simulated_root = \"{}\"", hex::encode(der)));
    }
    lines.push(format!("\n[min_birth]\npolicy_version = {}", policy.min_birth.policy_version));
    let minimums = policy.min_birth.cpu_svn.iter();
    lines.extend(minimums.map(|(fmspc, cpu_svn)| format!("cpu_svn.{fmspc} = \"{cpu_svn}\"")));
    lines.push(match &policy.machines {
        Some(Machines { allow, deny, advisories }) => {
            let allow = optional("allow", allow.as_ref().map(array), "[\"ID\"]");
            let (deny, advisories) = (array(deny), array(advisories));
            format!("\n[machines]\n{allow}\ndeny = {deny}\nadvisories = {advisories}")
        }
        None => {
            "\n# [machines]\n# deny = [] # The CPUs that `tunic verify` prints.\n# advisories = []"
                .into()
        }
    });
    lines.push(match policy.bandwidth {
        Some(Bandwidth { percent_of_peak, floor_kb }) => {
            format!("\n[bandwidth]\npercent_of_peak = {percent_of_peak}\nfloor_kb = {floor_kb}")
        }
        None => "\n# [bandwidth]\n# percent_of_peak = 105\n# floor_kb = 100".into(),
    });
    lines.push(match &policy.tunnel {
        Some(TunnelTerms { roles, gateways }) => {
            format!("\n[tunnel]\nroles = {}\ngateways = {}", array(roles), array(gateways))
        }
        None => "\n# [tunnel]\n# roles = [\"relay\"]\n# gateways = [] # Empty accepts any.".into(),
    });
    lines.push(draft_trusted_path::render(policy.trusted_path.as_ref()));
    for (program, releases) in &policy.programs {
        let table = if program.contains('.') { quoted(program) } else { program.clone() };
        for Release { measurement, until, note } in releases {
            lines.push(format!("\n[[programs.{table}]]\nmeasurement = \"{measurement}\""));
            lines.push(format!("note = {}", quoted(note)));
            lines.push(optional("until", until.map(utc), &utc(policy.expires)));
        }
    }
    if policy.programs.is_empty() {
        lines.push("\n# [[programs.tor]]".into());
        lines.push("# measurement = \"what `tunic measure --platform sgx` prints\"".into());
    }
    lines.join("\n") + "\n"
}

fn quoted(text: impl Display) -> String {
    toml::Value::String(text.to_string()).to_string()
}

fn array(items: impl IntoIterator<Item: Display>) -> String {
    format!("[{}]", items.into_iter().map(quoted).collect::<Vec<_>>().join(", "))
}

fn optional(name: &str, value: Option<impl Display>, example: &str) -> String {
    value.map_or_else(|| format!("# {name} = {example}"), |value| format!("{name} = {value}"))
}
