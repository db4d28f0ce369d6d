//! `policy release`: lists a release's builds, and retires those before it, in one version.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tunic_attest::policy::Release as Listing;
use tunic_attest::{Policy, Role};
use tunic_common::Outcome;

use super::amend::Amend;
use super::renew::drop_ended;
use super::withdraw::NOTICE;
use super::{DAY, LIFETIME_DAYS, draft};
use crate::record::Record;

/// The options of `policy release`.
#[derive(Debug, clap::Args)]
#[command(mut_arg("key", |key| key.required(true)))]
pub struct Release {
    #[command(flatten)]
    amend: Amend,
    /// The release's record, from `make release`
    #[arg(long, value_name = "FILE")]
    record: PathBuf,
    /// When the earlier builds stop being accepted, such as 2027-01-31 [default: in 14 days]
    #[arg(long, value_name = "TIME", value_parser = draft::parse_time)]
    until: Option<u64>,
    /// List the web server's build too, even if the policy has none so far
    #[arg(long)]
    web: bool,
    /// Likewise the build of the role tls
    #[arg(long)]
    tls: bool,
}

impl Release {
    pub(super) fn run(self) -> Result<Outcome> {
        let record = Record::read(&self.record)?;
        self.amend.sign(Some(&self.record), |policy, now| {
            let end = self.until.unwrap_or(now + NOTICE);
            ensure!(end > now, "--until must be in the future");
            let held = policy.clone();
            self.list(&record, policy, end)?;
            ensure!(
                *policy != held,
                "the policy has this release already, and nothing was signed; to move the end of \
                 another, run `tunic policy withdraw --retired --until`"
            );
            drop_ended(policy, now);
            // An expired policy would stop the handovers.
            if policy.expires <= end {
                policy.expires = end.max(now + LIFETIME_DAYS * DAY);
            }
            let steps = [
                "If clients follow this policy, publish it a day before the relays get it. Until \
                 they have it, they leave those relays out.",
                "Hand every node and standby over to the release; in a fleet, run `upgrade`.",
            ];
            Ok(steps.map(Into::into).into())
        })
    }

    /// Makes the record's builds the only ones without an end, for the programs that are in use.
    fn list(&self, record: &Record, policy: &mut Policy, end: u64) -> Result<()> {
        let path = self.record.display();
        let name = record.release.as_ref().with_context(|| {
            format!("{path} names no release; build it again with `make release`")
        })?;
        let [tor, web, tls] = [Role::Relay, Role::Web, Role::Tls].map(Role::program);
        let has = |program| policy.programs.get(program).is_some_and(|it| !it.is_empty());
        let mut builds = Vec::new();
        if has(tor) || !(has(web) || has(tls)) {
            builds.push((tor, record.tor));
        }
        if has(web) || self.web {
            builds.push((web, record.web.with_context(|| format!("{path} has no web build"))?));
        }
        if has(tls) || self.tls {
            builds.push((tls, record.tls.with_context(|| format!("{path} has no tls build"))?));
        }
        for (program, measurement) in builds {
            let listed = policy.programs.entry(program.into()).or_default();
            // The old record, given by mistake, would retire the mended build.
            ensure!(
                !listed.iter().any(|it| it.measurement == measurement && it.until.is_some()),
                "the {program} build of release {name} is retired; to bring it back, sign a draft"
            );
            // The playbooks would find that name installed, and move no node.
            let note = format!("release {name}");
            ensure!(
                !listed.iter().any(|it| it.note == note && it.measurement != measurement),
                "the policy has another {program} build as release {name}; give this one a new name"
            );
            // A build that has not changed passes to the new release.
            listed.retain(|it| it.measurement != measurement);
            listed.iter_mut().for_each(|it| it.until = it.until.or(Some(end)));
            // The playbooks read the release from this note.
            listed.push(Listing { measurement, until: None, note });
        }
        Ok(())
    }
}
