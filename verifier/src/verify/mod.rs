//! `tunic verify`: checks a quote, a node's evidence, published descriptors or a live server.

mod circuit;
pub mod descriptors;
pub mod https;
mod inbound;
mod judge;
mod node;
mod quote;
mod quote_file;
pub mod relay;
mod report;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ArgGroup;
use serde::Serialize;
use tunic_attest::{AttestationRoot, BuildVerifier, ExpectKeys, Refusal, Role, Verifier};
use tunic_attest::{Attested, Binding, Collateral, Evidence, Expect, Measurement, Purpose};
use tunic_common::{Outcome, now, print_report, text};
use tunic_trust::TrustArgs;
use tunic_web_settings::tls;

pub use judge::Judge;
pub use node::check_evidence;
pub(crate) use quote::parse_status;
pub use quote::{Terms, check_quote};
pub use report::Basis;

use self::quote_file::QuoteFile;
use crate::choice::{self, ChoiceArgs};
use crate::http::Route;
use crate::tls::{Certificate, Server};
use crate::tor::{Fingerprint, descriptor, parse_fingerprint};

/// The most that we read of a file with an evidence item in it.
pub(crate) const MAX_DOCUMENT_LEN: usize = 16 << 20;
/// The roles that have a descriptor and an ORPort.
const RELAY_ROLES: &[Role] = &[Role::Relay, Role::Authority, Role::Bridge];

/// Check a quote, a node's evidence, published descriptors, a live relay or a TLS server
#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("subject").required(true)))]
#[command(group(ArgGroup::new("basis").args(["policy", "mrenclave"])))]
#[command(group(ArgGroup::new("judge").args(["policy", "builds", "follow", "record", "build"]).multiple(true)))]
#[command(group(ArgGroup::new("choice").multiple(true)
    .args(["follow", "record", "build", "accept_options", "simulated_vendor"])
    .args(["accept_advisories", "allow_machines", "deny_machines"])
    .conflicts_with_all(["basis", "root", "builds"])))]
#[command(mut_arg("accept_tcb", |arg| arg.conflicts_with_all(["policy", "builds"])))]
pub struct Args {
    /// Check a DCAP quote offline, under Intel's root: raw, hex, base64, Open Enclave's, or in an RA-TLS certificate
    #[arg(long, value_name = "FILE", group = "subject", requires_all = ["collateral", "mrenclave"])]
    #[arg(conflicts_with = "policy")]
    quote: Option<PathBuf>,

    /// Check an RA-TLS certificate of Gramine's offline, under Intel's root
    #[arg(long, value_name = "FILE", group = "subject", requires_all = ["collateral", "mrenclave"])]
    #[arg(conflicts_with = "policy")]
    certificate: Option<PathBuf>,

    /// Check the evidence in a file, and print its claims
    #[arg(long, value_name = "FILE", group = "subject", requires = "policy")]
    evidence: Option<PathBuf>,

    /// Check server descriptors, and print torrc lines that use the attested relays
    #[arg(long, value_name = "FILE", group = "subject", requires = "judge")]
    descriptors: Option<PathBuf>,

    /// Check a live relay at its ORPort
    #[arg(long, value_name = "HOST:PORT", group = "subject", requires = "judge")]
    relay: Option<String>,

    /// Check where a TLS server's key lives: a web or tls node with --policy, RA-TLS with --mrenclave
    #[arg(long, value_name = "HOST[:PORT]|URL", group = "subject", requires = "basis")]
    #[arg(conflicts_with = "fingerprint")]
    https: Option<Server>,

    /// With --https: the site to ask for [default: HOST]
    #[arg(long, value_name = "NAME", value_parser = Server::parse_name)]
    #[arg(conflicts_with_all = ["quote", "certificate", "evidence", "descriptors", "relay"])]
    server_name: Option<String>,

    #[command(flatten)]
    trust: TrustArgs,

    /// Instead of a policy: trust what a tunic-client does, from the builds.json in its folder
    #[arg(long, value_name = "FILE", conflicts_with_all = ["basis", "root"])]
    builds: Option<PathBuf>,

    #[command(flatten)]
    choice: ChoiceArgs,

    /// The relay that must verify
    #[arg(long, value_name = "FP", value_parser = parse_fingerprint)]
    fingerprint: Option<Fingerprint>,

    /// The program that the enclave must run [default: that of its role]
    #[arg(long, value_name = "NAME")]
    program: Option<String>,

    /// Instead of a policy: the measurement that the enclave must have
    #[arg(long, value_name = "HEX", requires = "collateral")]
    #[arg(conflicts_with_all = ["root", "fingerprint", "program", "evidence", "descriptors", "relay"])]
    mrenclave: Option<Measurement>,

    /// Judge at this time instead of now
    #[arg(long, value_name = "UNIXTIME")]
    at: Option<u64>,

    /// With --relay or --https: how long connecting may take, and then each exchange
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    /// Runs the command.
    pub fn run(mut self) -> Result<Outcome> {
        if let Some((server, name)) = self.https.as_mut().zip(self.server_name.take()) {
            server.name = Some(name);
        }
        let at = self.at.unwrap_or_else(now);
        match self.mrenclave.as_ref().zip(self.trust.collateral.as_ref()) {
            Some((measurement, collateral)) => self.run_on_terms(&Terms {
                root: &AttestationRoot::Intel,
                collateral: &text::read("collateral", collateral, Collateral::MAX_LEN)?,
                measurement,
                accepted: &self.choice.accept_tcb,
                at,
            }),
            None if self.trust.policy.is_some() => self.run_on_policy(at),
            None => self.run_on_relays(&self.build_verifier()?, at),
        }
    }

    fn run_on_terms(&self, terms: &Terms) -> Result<Outcome> {
        if let Some(server) = &self.https {
            let (seen, verdict) = https::check_ratls(terms, server, self.timeout())?;
            return self.conclude(&seen.around(quote::Report::new(&verdict), &verdict), &verdict);
        }
        let verdict = match (&self.quote, &self.certificate) {
            (Some(path), _) => match QuoteFile::read(path)? {
                QuoteFile::Certificate(certificate) => terms.check_certificate(&certificate),
                QuoteFile::Quote(quote) => terms.check_quote(&quote),
            },
            (_, Some(path)) => {
                let file = text::read("certificate", path, Certificate::MAX_FILE_LEN)?;
                Certificate::from_file(&file).and_then(|it| terms.check_certificate(&it))
            }
            _ => bail!("name what to verify: --quote, --certificate or --https"),
        };
        self.conclude(&quote::Report::new(&verdict), &verdict)
    }

    fn run_on_policy(&self, at: u64) -> Result<Outcome> {
        let verifier = self.trust.verifier()?;
        let basis = verifier.basis();
        if let Some(server) = &self.https {
            let question = self.ask(&verifier, tls::PROGRAM, at);
            let (seen, verdict) =
                https::check_as(&question, self.program.is_some(), server, self.timeout())?;
            let report = seen.around(node::Report::new(basis, &verdict), &verdict);
            return self.conclude(&report, &verdict);
        }
        let Some(path) = &self.evidence else { return self.run_on_relays(&verifier, at) };
        let file = text::read("evidence", path, MAX_DOCUMENT_LEN)?;
        let program = node::program_in(&file).unwrap_or(Role::Relay.program());
        let verdict = check_evidence(&self.ask(&verifier, program, at), &file);
        self.conclude(&node::Report::new(basis, &verdict).of_file(&file), &verdict)
    }

    fn run_on_relays(&self, judge: &impl Judge, at: u64) -> Result<Outcome> {
        let question = self.ask(judge, Role::Relay.program(), at);
        if let Some(address) = &self.relay {
            let (seen, verdict) = relay::check(&question, address, self.timeout())?;
            return self.conclude(&node::Report::new(judge.basis(), &verdict).at(&seen), &verdict);
        }
        let path =
            self.descriptors.as_ref().context("only --descriptors and --relay go by builds")?;
        let report = descriptors::Report::new(&question, &descriptor::read(path)?)
            .with_context(|| format!("cannot use {}", path.display()))?;
        print_report(&report, self.json)?;
        Ok(Outcome::of(report.ok))
    }

    fn build_verifier(&self) -> Result<BuildVerifier> {
        let beside = self.builds.as_ref().map(|path| path.with_file_name("collateral.json"));
        let collateral = self.trust.collateral.clone().or(beside).context(
            "name the collateral with --collateral; `tunic collateral --all` fetches it",
        )?;
        let builds = match &self.builds {
            Some(path) => choice::read_builds(path)?,
            None => {
                let choice = self.choice.read()?;
                let policies = choice.follow.iter().map(|source| source.fetch(Route::Direct));
                choice.builds(&policies.collect::<Result<Vec<_>>>()?)?
            }
        };
        Ok(BuildVerifier { builds, collateral: tunic_trust::read_collateral(&collateral)? })
    }

    fn ask<'a, J>(&'a self, verifier: &'a J, usual_program: &'a str, at: u64) -> Question<'a, J> {
        let program = self.program.as_deref().unwrap_or(usual_program);
        Question { verifier, program, fingerprint: self.fingerprint, at }
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }

    fn conclude<T>(
        &self,
        report: &(impl Serialize + Display),
        verdict: &Result<T, Refusal>,
    ) -> Result<Outcome> {
        print_report(report, self.json)?;
        Ok(Outcome::of(verdict.is_ok()))
    }
}

/// What is asked of a node.
#[derive(Clone, Copy)]
pub struct Question<'a, J = Verifier> {
    /// The judge.
    pub verifier: &'a J,
    /// The program that it must run.
    pub program: &'a str,
    /// The relay that it must be, if any.
    pub fingerprint: Option<Fingerprint>,
    /// The time.
    pub at: u64,
}

impl Question<'_> {
    /// Asks what an authority asks before it admits a node.
    fn judge<B: Binding>(
        &self,
        evidence: &Evidence,
        roles: &[Role],
        binding: B,
    ) -> Result<Attested<B::Bound>, Refusal> {
        let purpose = Purpose::Admission;
        let expect = Expect { program: self.program, roles, binding, purpose };
        self.verifier.verify(evidence, &expect, self.at)
    }
}

impl<J: Judge> Question<'_, J> {
    fn judge_relay(&self, evidence: &Evidence, binding: ExpectKeys) -> Result<Attested, Refusal> {
        let (program, roles, purpose) = (self.program, RELAY_ROLES, Purpose::Admission);
        self.verifier.judge(evidence, &Expect { program, roles, binding, purpose }, self.at)
    }

    /// The time for tor's certificates, which has the same floor as the verifier's.
    fn clamped_time(&self) -> u64 {
        self.verifier.clamp(self.at)
    }
}
