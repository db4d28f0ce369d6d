//! `tunic collateral`: refreshes collateral from a PCCS or from Intel.

mod client;
pub mod documents;
mod refresh;
mod service;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tunic_attest::quote::Processor;
use tunic_attest::text::utc;
use tunic_attest::{AttestationRoot, Collateral, Evidence, Hex};
use tunic_common::{Outcome, now, print_report, text};
use tunic_trust::SIMULATED;

pub use client::Wanted;
pub use refresh::{API, INTEL_URL, MAX_MODELS, Request, fetch, refresh};

use crate::tcb::early_beside;
use crate::tls::Server;
use crate::tor::descriptor;
use crate::verify::{MAX_DOCUMENT_LEN, https};

const SERVER_TIMEOUT: Duration = Duration::from_secs(30);

/// Fetch or refresh the collateral that verifiers need
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The bundle to write; the CPU models already in it are refreshed
    #[arg(long, value_name = "FILE", default_value = "collateral.json")]
    out: PathBuf,
    /// The service to ask [default: the one of --pccs, or else Intel's]
    #[arg(long, env = "TUNIC_COLLATERAL_URL")]
    url: Option<String>,
    /// A PCCS to ask if that one fails
    #[arg(long, value_name = "URL", env = "TUNIC_PCCS_URL")]
    pccs: Option<String>,
    /// Take every CPU model that the service lists, as Intel's does [default: if no model is named or held]
    #[arg(long, overrides_with = "all")]
    all: bool,
    /// Add these CPU models
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    fmspc: Vec<Hex<6>>,
    /// Add the CPU models of the relays in these server descriptors
    #[arg(long, value_name = "FILE")]
    descriptors: Option<PathBuf>,
    /// Add the CPU model of this evidence; repeat for more
    #[arg(long, value_name = "FILE")]
    evidence: Vec<PathBuf>,
    /// Add the CPU model of this TLS server; repeat for more
    #[arg(long, value_name = "HOST[:PORT]|URL")]
    https: Vec<Server>,
    /// Ask for Intel's newest TCB evaluation; later refreshes of the file go back to no older one
    #[arg(long)]
    early: bool,
    /// Also write that one to NAME-early.json, by which `status` and `policy sign` look ahead
    #[arg(long)]
    look_ahead: bool,
    /// Fetch the TCB evaluation that this policy needs, under its attestation root [default: Intel's]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Trust the PEM certificates in this file for TLS, instead of the system's; not for Intel's service
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Where the root CA's revocation list is, for a service without `rootcacrl`
    #[arg(long, value_name = "URL")]
    root_crl_url: Option<String>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    /// Runs the command.
    pub fn run(self) -> Result<Outcome> {
        let policy = self.policy.as_deref().map(crate::policy::load).transpose()?.map(|it| it.1);
        let least = policy.as_ref().map_or(0, |policy| policy.min_tcb_evaluation);
        let root = policy.map_or(AttestationRoot::Intel, |policy| policy.attestation_root);
        let simulated = root != AttestationRoot::Intel;
        let mut request = Request::new(INTEL_URL, root);
        request.root_crl_url = self.root_crl_url;
        request.wanted = Wanted { least, is_early: self.early };
        request.tls_ca =
            self.tls_ca.map(|path| text::read("certificate", &path, 1 << 20)).transpose()?;
        (request.required, request.all) = (self.fmspc, self.all);
        for path in &self.evidence {
            let model = model_in(&text::read("evidence", path, MAX_DOCUMENT_LEN)?);
            request.required.push(model.with_context(|| format!("cannot use {}", path.display()))?);
        }
        for server in &self.https {
            let model = https::cpu_model(server, SERVER_TIMEOUT);
            request.required.push(model.with_context(|| format!("cannot use {server}"))?);
        }
        request.optional =
            self.descriptors.as_deref().map(models_in).transpose()?.unwrap_or_default();

        let mut urls: Vec<_> = self.url.into_iter().chain(self.pccs).collect();
        urls.dedup();
        let (collateral, mut notes) = refresh_from_any(&urls, &self.out, &request)?;
        if self.look_ahead {
            let optional = collateral.entries().iter().map(|entry| entry.fmspc).collect();
            let wanted = Wanted { least: 0, is_early: true };
            let request = Request { required: Vec::new(), optional, all: false, wanted, ..request };
            let failure = refresh_from_any(&urls, &early_beside(&self.out), &request).err();
            notes.extend(failure.map(|error| format!("{error:#}")));
        }
        let entries = collateral.entries().iter().map(|entry| Entry {
            fmspc: entry.fmspc,
            ca: entry.ca.as_id_str(),
            tcb_evaluation: entry.evaluation,
            next_update: entry.next_update,
        });
        print_report(
            &Report { simulated, file: self.out, entries: entries.collect(), notes },
            self.json,
        )?;
        Ok(Outcome::Fine)
    }
}

/// Asks each of `urls` until one serves, or Intel's service if there is none.
fn refresh_from_any(
    urls: &[String],
    file: &Path,
    request: &Request,
) -> Result<(Collateral, Vec<String>)> {
    let (mut failures, mut passed) = (Vec::new(), Vec::new());
    for url in urls.iter().map(String::as_str).chain(urls.is_empty().then_some(INTEL_URL)) {
        let tls_ca = request
            .tls_ca
            .clone()
            .filter(|_| !url.starts_with(&format!("{INTEL_URL}/")) && url != INTEL_URL);
        match refresh(file, &Request { url: url.into(), tls_ca, ..request.clone() }, now()) {
            Ok((collateral, notes)) => return Ok((collateral, [passed, notes].concat())),
            Err(error) => {
                passed.push(format!("passed over {url}: {}", error.root_cause()));
                failures.push(format!("{error:#}"));
            }
        }
    }
    bail!(failures.join("\n"))
}

fn model_in(document: &[u8]) -> Result<Hex<6>> {
    let evidence = Evidence::from_document(document)?.context("it has no tunic-evidence item")?;
    Ok(Processor::dangerously_unverified(evidence.quote())?.fmspc)
}

/// The models in a file of descriptors, commonest first.
fn models_in(path: &Path) -> Result<Vec<Hex<6>>> {
    let file = descriptor::read(path)?;
    let mut counts = BTreeMap::<_, usize>::new();
    for model in descriptor::split(&file).flat_map(model_in) {
        *counts.entry(model).or_default() += 1;
    }
    let mut models: Vec<_> = counts.keys().copied().collect();
    models.sort_by_key(|model| Reverse(counts[model]));
    Ok(models)
}

#[derive(Serialize)]
struct Report {
    simulated: bool,
    file: PathBuf,
    entries: Vec<Entry>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Entry {
    fmspc: Hex<6>,
    ca: &'static str,
    tcb_evaluation: u32,
    next_update: u64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.simulated {
            writeln!(f, "{SIMULATED}")?;
        }
        writeln!(f, "Wrote {}", self.file.display())?;
        for Entry { fmspc, ca, tcb_evaluation, next_update } in &self.entries {
            let until = utc(*next_update);
            writeln!(f, "  FMSPC {fmspc}  {ca:<9} CA  evaluation {tcb_evaluation}  until {until}")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {note}"))
    }
}
