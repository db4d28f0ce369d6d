//! What the CPU vendor publishes for checking quotes: revocation lists, TCB levels and the
//! quoting enclave's identity. It is signed, so it may come from anyone. The worst that a supplier
//! can do is choose the oldest that is still valid, which a policy bounds by evaluation number.

use std::sync::Arc;

pub use dcap_qvl::QuoteCollateralV3;
pub use dcap_qvl::config::PckCa;
use serde::Deserialize;

use crate::quote::Processor;
use crate::{Check, Hex, Refusal, TcbStatus, require, text};

/// A bundle of collateral for any number of CPU models.
#[derive(Clone, Debug, Default)]
pub struct Collateral {
    entries: Arc<[Entry]>,
}

/// The collateral for one FMSPC under one PCK CA. No signature in it has been checked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The CPU model.
    pub fmspc: Hex<6>,
    /// The issuer of the revocation list.
    pub ca: PckCa,
    /// The TCB evaluation data number.
    pub evaluation: u32,
    /// When the TCB info was issued.
    pub issued: u64,
    /// When the TCB info expires.
    pub next_update: u64,
    levels: Vec<TcbLevel>,
    /// The signed documents.
    pub documents: QuoteCollateralV3,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TcbInfoHead {
    id: Option<String>,
    version: u32,
    fmspc: Hex<6>,
    issue_date: String,
    next_update: String,
    tcb_evaluation_data_number: u32,
    tcb_levels: Vec<TcbLevel>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TcbLevel {
    tcb_status: TcbStatus,
    #[serde(default, rename = "advisoryIDs")]
    advisory_ids: Vec<String>,
}

impl Collateral {
    /// The most bytes that a bundle may have. One entry takes about 20,000.
    pub const MAX_LEN: usize = 4 << 20;

    /// Reads JSON: one `dcap-qvl` collateral object, or an array of them.
    pub fn parse(json: &[u8]) -> Result<Self, Refusal> {
        let limit = Self::MAX_LEN;
        require!(json.len() <= limit, Collateral, "the bundle is over the limit of {limit} bytes");
        let documents = if json.trim_ascii_start().starts_with(b"[") {
            serde_json::from_slice(json)
        } else {
            serde_json::from_slice(json).map(|one| vec![one])
        };
        Self::from_documents(documents.map_err(|error| malformed("the bundle", error))?)
    }

    /// Bundles documents that are already parsed.
    pub fn from_documents(documents: Vec<QuoteCollateralV3>) -> Result<Self, Refusal> {
        Ok(Self { entries: documents.into_iter().map(Entry::new).collect::<Result<_, _>>()? })
    }

    /// What the bundle covers.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The form that [`parse`](Self::parse) reads.
    pub fn to_json(&self) -> String {
        let documents: Vec<_> = self.entries.iter().map(|entry| &entry.documents).collect();
        format!("{:#}\n", serde_json::json!(documents))
    }

    /// The entries that no other supersedes.
    pub fn in_use(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter_map(|entry| self.newest(entry.fmspc, entry.ca))
    }

    fn newest(&self, fmspc: Hex<6>, ca: PckCa) -> Option<&Entry> {
        let fitting = self.entries.iter().filter(|entry| (entry.fmspc, entry.ca) == (fmspc, ca));
        fitting.max_by_key(|entry| (entry.evaluation, entry.issued))
    }

    /// The entry in use for a CPU.
    pub fn select(&self, cpu: &Processor) -> Result<&Entry, Refusal> {
        let Processor { fmspc, ca, .. } = *cpu;
        self.newest(fmspc, ca).ok_or_else(|| {
            let detail = format!(
                "none is held for FMSPC {fmspc} under the {} CA; \
                 add it with `tunic collateral --fmspc {fmspc}`",
                ca.as_id_str()
            );
            Refusal::new(Check::Collateral, detail)
        })
    }
}

impl Entry {
    /// The advisories that no update ends: those of the highest level that is configured alike.
    pub fn lasting_advisories(&self, status: TcbStatus) -> Vec<String> {
        let is_unsafe = |status: TcbStatus| status.to_string().contains("Configuration");
        let best = self.levels.iter().find(|it| is_unsafe(it.tcb_status) == is_unsafe(status));
        best.map(|level| level.advisory_ids.clone()).unwrap_or_default()
    }

    fn new(mut documents: QuoteCollateralV3) -> Result<Self, Refusal> {
        // dcap-qvl would prefer this chain to the quote's own, and then check another certificate
        // than the one that chose this entry.
        documents.pck_certificate_chain = None;
        let head: TcbInfoHead = serde_json::from_str(&documents.tcb_info)
            .map_err(|error| malformed("the TCB info", error))?;
        require!(
            head.version >= 3,
            Collateral,
            "it is in the retired TCB info v{} format; fetch v3 with `tunic collateral`",
            head.version
        );
        require!(head.id.as_deref() == Some("SGX"), Collateral, "the TCB info is not for SGX");
        let time = |date| text::parse_utc(date).ok_or_else(|| malformed("a TCB info date", date));
        // The name only picks the entry. A list from the wrong CA fails verification.
        let name = b"PCK Platform CA";
        let is_platform = documents.pck_crl.windows(name.len()).any(|window| window == name);
        Ok(Self {
            fmspc: head.fmspc,
            ca: if is_platform { PckCa::Platform } else { PckCa::Processor },
            evaluation: head.tcb_evaluation_data_number,
            issued: time(&head.issue_date)?,
            next_update: time(&head.next_update)?,
            levels: head.tcb_levels,
            documents,
        })
    }
}

fn malformed(what: &str, cause: impl std::fmt::Display) -> Refusal {
    let detail = format!("{what} is malformed; fetch it again with `tunic collateral` ({cause})");
    Refusal::new(Check::Collateral, detail)
}
