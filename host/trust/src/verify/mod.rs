//! `tunic verify`: checks a quote, a node's evidence, published descriptors or a live relay.

pub mod descriptors;
mod node;
mod quote;
pub mod relay;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ArgGroup;
use tunic_attest::policy::DEFAULT_TCB_STATUSES;
use tunic_attest::{Attested, Collateral, Evidence, Expect, ExpectKeys, Measurement, Purpose};
use tunic_attest::{Refusal, Role, TcbStatus, Verifier};
use tunic_common::{Outcome, files, now, print_report};

pub use node::check_evidence;
pub use quote::check_quote;
pub use report::Basis;

use crate::TrustArgs;
use crate::tor::{Fingerprint, descriptor, parse_fingerprint};

/// The roles that have a descriptor and an ORPort.
const RELAY_ROLES: &[Role] = &[Role::Relay, Role::Authority, Role::Bridge];

/// Check a quote, a node's evidence, published descriptors or a live relay
#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("subject").required(true)))]
pub struct Args {
    /// Check a raw DCAP quote offline, under Intel's root
    #[arg(long, value_name = "FILE", group = "subject", requires_all = ["collateral", "mrenclave"])]
    #[arg(conflicts_with_all = ["policy", "root", "fingerprint", "program"])]
    quote: Option<PathBuf>,

    /// Check the evidence in a file, and print its claims
    #[arg(long, value_name = "FILE", group = "subject", requires = "policy")]
    evidence: Option<PathBuf>,

    /// Check server descriptors, and print torrc lines that use the attested relays
    #[arg(long, value_name = "FILE", group = "subject", requires = "policy")]
    descriptors: Option<PathBuf>,

    /// Check a live relay at its ORPort
    #[arg(long, value_name = "HOST:PORT", group = "subject", requires = "policy")]
    relay: Option<String>,

    #[command(flatten)]
    trust: TrustArgs,

    /// The relay that must verify
    #[arg(long, value_name = "FP", value_parser = parse_fingerprint)]
    fingerprint: Option<Fingerprint>,

    /// The program that the enclave must run
    #[arg(long, value_name = "NAME", default_value = "tor")]
    program: String,

    /// With --quote: the measurement that it must have
    #[arg(long, value_name = "HEX", conflicts_with = "policy")]
    mrenclave: Option<Measurement>,

    /// With --quote: the TCB statuses to accept
    #[arg(long, value_name = "STATUS", value_delimiter = ',', conflicts_with = "policy")]
    #[arg(value_parser = quote::parse_status, default_values_t = DEFAULT_TCB_STATUSES)]
    accept_tcb: Vec<TcbStatus>,

    /// Judge at this time instead of now
    #[arg(long, value_name = "UNIXTIME")]
    at: Option<u64>,

    /// With --relay: how long the whole exchange may take
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    /// Runs the command.
    pub fn run(self) -> Result<Outcome> {
        let at = self.at.unwrap_or_else(now);
        if let (Some(path), Some(collateral), Some(measurement)) =
            (&self.quote, &self.trust.collateral, &self.mrenclave)
        {
            let quote = files::read("quote", path, Evidence::MAX_LEN)?;
            let collateral = files::read("collateral", collateral, Collateral::MAX_LEN)?;
            let verdict = check_quote(&quote, &collateral, measurement, &self.accept_tcb, at);
            print_report(&quote::Report::new(&verdict), self.json)?;
            return Ok(Outcome::of(verdict.is_ok()));
        }

        let verifier = self.trust.verifier()?;
        let basis = Basis::new(&verifier, self.trust.root.is_some());
        let question = Question {
            verifier: &verifier,
            program: &self.program,
            fingerprint: self.fingerprint,
            at,
        };
        if let Some(path) = &self.descriptors {
            let file = files::read("descriptor file", path, descriptor::MAX_FILE_LEN)?;
            let report = descriptors::Report::new(basis, &question, &file)
                .with_context(|| format!("cannot use {}", path.display()))?;
            print_report(&report, self.json)?;
            return Ok(Outcome::of(report.ok));
        }
        let verdict = match (&self.evidence, &self.relay) {
            (Some(path), _) => check_evidence(&question, &files::read("evidence", path, 16 << 20)?),
            (_, Some(address)) => {
                relay::check(&question, address, Duration::from_secs(self.timeout))?
            }
            _ => bail!("name what to verify: --quote, --evidence, --descriptors or --relay"),
        };
        print_report(&node::Report::new(basis, &verdict), self.json)?;
        Ok(Outcome::of(verdict.is_ok()))
    }
}

/// What is asked of a node.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    /// The judge.
    pub verifier: &'a Verifier,
    /// The program that it must run.
    pub program: &'a str,
    /// The relay that it must be, if any.
    pub fingerprint: Option<Fingerprint>,
    /// The time.
    pub at: u64,
}

impl Question<'_> {
    /// Asks what an authority asks before it admits a node.
    fn judge(
        &self,
        evidence: &Evidence,
        roles: &[Role],
        keys: ExpectKeys,
    ) -> Result<Attested, Refusal> {
        let purpose = Purpose::Admission;
        let expect = Expect { program: self.program, roles, keys, purpose };
        self.verifier.verify(evidence, &expect, self.at)
    }

    /// The time for tor's certificates, which has the same floor as the verifier's.
    fn clamped_time(&self) -> u64 {
        self.verifier.policy().policy().clamp(self.at)
    }
}
