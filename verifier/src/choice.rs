//! A user's choice of builds to trust: those that some signers list, and their own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tunic_attest::policy::Machines;
use tunic_attest::{
    AttestationRoot, Builds, CpuId, KeyLabel, Listing, Measurement, SignedPolicy, TcbStatus,
};
use tunic_common::text;
use tunic_signing::{DEFAULT_TCB_STATUSES, check_machines};

use crate::policy::{Source, simulated_root, tor_options};
use crate::record::Record;
use crate::verify::parse_status;

// A doc comment here would become the help text of every command that flattens this.
#[allow(missing_docs)]
#[derive(Clone, Debug, clap::Args)]
pub struct ChoiceArgs {
    /// Trust the builds that these signers list: their root, and the URL or file of their policy; repeat for more
    #[arg(long, value_name = "ROOT@ADDRESS")]
    pub follow: Vec<Source>,
    /// Trust the build in this record from your own `make release`; repeat for more
    #[arg(long, value_name = "FILE")]
    pub record: Vec<PathBuf>,
    /// Trust this build, as `tunic measure` prints it; repeat for more
    #[arg(long, value_name = "HEX")]
    pub build: Vec<Measurement>,
    /// Also accept relays whose policy has exactly these tor_options, one on each line and in this order; repeat for more
    #[arg(long, value_name = "FILE")]
    pub accept_options: Vec<PathBuf>,
    /// The TCB statuses to accept, where no --policy says
    #[arg(long, value_name = "STATUS", value_delimiter = ',')]
    #[arg(value_parser = parse_status, default_values_t = DEFAULT_TCB_STATUSES)]
    pub accept_tcb: Vec<TcbStatus>,
    /// Accept machines despite these of Intel's advisories, which the builds do not mitigate
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub accept_advisories: Vec<String>,
    /// Accept only these machines, as `tunic verify` prints their CPUs
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    pub allow_machines: Vec<CpuId>,
    /// Accept none of these machines
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    pub deny_machines: Vec<CpuId>,
    /// Trust this folder's SIMULATED vendor instead of Intel
    #[arg(long, value_name = "DIR")]
    pub simulated_vendor: Option<PathBuf>,
}

impl ChoiceArgs {
    /// Reads the files that the options name.
    pub fn read(&self) -> Result<Choice> {
        let recorded = self.record.iter().map(|path| Ok(Record::read(path)?.tor));
        let vendor = self.simulated_vendor.as_deref().map(simulated_root).transpose()?;
        let mut follow = self.follow.clone();
        follow.dedup();
        Ok(Choice {
            follow,
            builds: recorded.chain(self.build.iter().copied().map(Ok)).collect::<Result<_>>()?,
            accept_options: self
                .accept_options
                .iter()
                .map(|it| options_in(it))
                .collect::<Result<_>>()?,
            accept_tcb: self.accept_tcb.clone(),
            machines: Machines {
                allow: (!self.allow_machines.is_empty())
                    .then(|| self.allow_machines.iter().copied().collect()),
                deny: self.deny_machines.iter().copied().collect(),
                advisories: self.accept_advisories.iter().map(|it| it.trim().into()).collect(),
            },
            attestation_root: vendor.map(AttestationRoot::Simulated),
        })
    }
}

fn options_in(path: &Path) -> Result<Vec<String>> {
    let text = String::from_utf8(text::read("options file", path, SignedPolicy::MAX_LEN)?)
        .with_context(|| format!("{} is not UTF-8; save it in that encoding", path.display()))?;
    let lines = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    let lines: Vec<String> = lines.map(Into::into).collect();
    let fix = "it needs the lines of a policy's tor_options, in their order";
    let is_text = !lines.is_empty() && !lines.iter().any(|line| line.contains(char::is_control));
    ensure!(is_text, "{} is empty or has control characters; {fix}", path.display());
    tor_options::check(&lines, &[])
        .with_context(|| format!("cannot use {}; {fix}", path.display()))?;
    Ok(lines)
}

/// Whom a user trusts, and on which terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// Builds that they vouch for themselves.
    #[serde(default)]
    pub builds: Vec<Measurement>,
    /// Lists of `tor_options`, besides none and those of the followed policies.
    #[serde(default)]
    pub accept_options: Vec<Vec<String>>,
    /// The accepted TCB statuses.
    pub accept_tcb: Vec<TcbStatus>,
    /// Which machines count.
    #[serde(default)]
    pub machines: Machines,
    /// Who vouches for CPUs, if not whoever the followed policies name, or else Intel.
    pub attestation_root: Option<AttestationRoot>,
    /// The signers whose builds they trust.
    #[serde(default)]
    pub follow: Vec<Source>,
}

impl Choice {
    /// The builds that follow from this, given the followed `policies`.
    ///
    /// A build counts while any of them lists it. On the TCB, the strictest of them counts.
    pub fn builds(&self, policies: &[SignedPolicy]) -> Result<Builds> {
        ensure!(
            !self.follow.is_empty() || !self.builds.is_empty(),
            "no build is trusted; name signers with --follow ROOT@ADDRESS, or your own release \
             with --record FILE"
        );
        let is_sound =
            !self.accept_tcb.is_empty() && !self.accept_tcb.contains(&TcbStatus::Revoked);
        ensure!(is_sound, "accept_tcb must name a status, and not Revoked");
        check_machines(&self.machines)?;
        let followed: Vec<Builds> = policies.iter().map(|it| it.policy().into()).collect();
        let mut roots =
            self.attestation_root.iter().chain(followed.iter().map(|it| &it.attestation_root));
        let attestation_root = roots.next().cloned().unwrap_or(AttestationRoot::Intel);
        ensure!(
            roots.all(|root| *root == attestation_root),
            "these policies trust different attestation roots, so one is SIMULATED; leave it out"
        );

        let own = self.builds.iter().map(|&measurement| Listing {
            measurement,
            until: None,
            expires: None,
        });
        let named = self.accept_options.iter().map(Vec::as_slice).chain([&[][..]]).map(|lines| {
            KeyLabel::digest_of(lines).context(
                "options with `EnableRemoteAttest 1` cannot be accepted: their signers can change \
                 them under the same keys",
            )
        });
        let theirs = followed.iter().flat_map(|it| it.options.iter().copied());
        Ok(Builds {
            listings: own.chain(followed.iter().flat_map(|it| it.listings.clone())).collect(),
            options: named.chain(theirs.map(Ok)).collect::<Result<_>>()?,
            issued: followed.iter().map(|it| it.issued).min().unwrap_or(0),
            attestation_root,
            tcb_statuses: self.accept_tcb.clone(),
            out_of_date_until: followed.iter().map(|it| it.out_of_date_until).min().flatten(),
            min_tcb_evaluation: followed.iter().map(|it| it.min_tcb_evaluation).max().unwrap_or(0),
            machines: self.machines_with(&followed),
        })
    }

    /// Any signers' ban counts. Where the user lists no machines and all signers do, so do their lists.
    fn machines_with(&self, followed: &[Builds]) -> Machines {
        let mut machines = self.machines.clone();
        machines.deny.extend(followed.iter().flat_map(|it| &it.machines.deny));
        let lists: Option<Vec<_>> = followed.iter().map(|it| it.machines.allow.as_ref()).collect();
        let theirs = lists.filter(|lists| !lists.is_empty());
        machines.allow =
            machines.allow.or(theirs.map(|it| it.into_iter().flatten().copied().collect()));
        machines
    }
}

/// Reads what `tunic-client` keeps as `builds.json`.
pub fn read_builds(path: &Path) -> Result<Builds> {
    text::parse_json(&text::read("list of builds", path, 16 * SignedPolicy::MAX_LEN)?)
        .with_context(|| format!("{} is not the builds.json of a tunic-client", path.display()))
}
