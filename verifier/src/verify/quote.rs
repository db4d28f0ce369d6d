//! `verify --quote` and `--certificate`: any SGX enclave, with no policy.

use std::fmt;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use tunic_attest::quote::{self, GenuineQuote, Processor};
use tunic_attest::{AttestationRoot, Collateral, CpuId, Hex, Measurement, Refusal};
use tunic_attest::{TcbStatus, require};

use super::report::{Verdict, field, tcb};
use crate::tls::{Certificate, ratls};

/// What stands in for a policy.
#[derive(Clone, Copy, Debug)]
pub struct Terms<'a> {
    /// Who vouches for CPUs.
    pub root: &'a AttestationRoot,
    /// Its collateral, as JSON.
    pub collateral: &'a [u8],
    /// The one accepted build.
    pub measurement: &'a Measurement,
    /// The accepted TCB statuses.
    pub accepted: &'a [TcbStatus],
    /// The time.
    pub at: u64,
}

impl Terms<'_> {
    /// Checks a raw quote.
    pub fn check_quote(&self, quote: &[u8]) -> Result<GenuineQuote, Refusal> {
        let Self { root, collateral, measurement, accepted, at } = *self;
        // The wrong kind of quote comes with the wrong kind of collateral, and is the better reason.
        Processor::dangerously_unverified(quote)?;
        let genuine = quote::verify(quote, &Collateral::parse(collateral)?, root, at)?;
        let (quoted, status) = (genuine.measurement, genuine.tcb.status);
        require!(quoted == *measurement, Measurement, "MRENCLAVE is {quoted}, not {measurement}");
        require!(
            accepted.contains(&status),
            TcbStatus,
            "the CPU's status is {}; --accept-tcb {status} accepts that",
            tcb(status, &genuine.tcb.advisories)
        );
        Ok(genuine)
    }

    /// Checks the quote in an RA-TLS certificate, and that it is over the certificate's key.
    pub fn check_certificate(&self, certificate: &Certificate) -> Result<GenuineQuote, Refusal> {
        let carried = ratls::read(certificate)?;
        let genuine = self.check_quote(carried.quote)?;
        carried.check_binding(&genuine.report_data)?;
        Ok(genuine)
    }
}

/// Checks a quote under Intel's root at the time `at`.
pub fn check_quote(
    quote: &[u8],
    collateral: &[u8],
    measurement: &Measurement,
    accepted: &[TcbStatus],
    at: u64,
) -> Result<GenuineQuote, Refusal> {
    Terms { root: &AttestationRoot::Intel, collateral, measurement, accepted, at }
        .check_quote(quote)
}

pub fn parse_status(name: &str) -> Result<TcbStatus, serde::de::value::Error> {
    TcbStatus::deserialize(name.trim().into_deserializer())
}

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    verdict: Verdict,
    simulated: bool,
    #[serde(flatten)]
    facts: Option<Facts>,
}

#[derive(Serialize)]
struct Facts {
    mrenclave: Measurement,
    report_data: Hex<64>,
    cpu: CpuId,
    fmspc: Hex<6>,
    tcb_status: TcbStatus,
    advisories: Vec<String>,
    tcb_evaluation: u32,
}

impl Report {
    pub(super) fn new(result: &Result<GenuineQuote, Refusal>) -> Self {
        let facts = result.as_ref().ok().map(|quote| Facts {
            mrenclave: quote.measurement,
            report_data: quote.report_data,
            cpu: quote.processor.id,
            fmspc: quote.processor.fmspc,
            tcb_status: quote.tcb.status,
            advisories: quote.tcb.advisories.clone(),
            tcb_evaluation: quote.tcb.evaluation,
        });
        Self { verdict: Verdict::of(result), simulated: false, facts }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(facts) = &self.facts else { return self.verdict.fmt(f) };
        writeln!(f, "{} under Intel's root", self.verdict)?;
        field(f, "MRENCLAVE", facts.mrenclave)?;
        field(f, "report data", facts.report_data)?;
        field(f, "CPU", format_args!("{} (FMSPC {})", facts.cpu, facts.fmspc))?;
        field(f, "TCB status", tcb(facts.tcb_status, &facts.advisories))?;
        field(f, "TCB evaluation", facts.tcb_evaluation)
    }
}
