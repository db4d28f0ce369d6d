//! Claims under a quote, as they travel in cells, descriptors, votes and files.
//!
//! ```text
//! "TUNICEVD" | version u16 = 1 | length u16 | claims (JSON) | length u16 | DCAP quote
//! ```
//! Numbers are in network order. The quote's report data is SHA-512 of a label and the claims
//! exactly as they stand here, so JSON needs no canonical form.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::crypto::sha512;
use crate::quote::Processor;
use crate::{Check, Claims, CpuId, Platform, PlatformError, Reader, Refusal, require, text};

const MAGIC: &[u8; 8] = b"TUNICEVD";
const VERSION: u16 = 1;
const CLAIMS_OFFSET: usize = MAGIC.len() + 2 + 2;
const LABEL: &[u8] = b"tunic evidence 1\0";
const KEYWORD: &str = "tunic-evidence";

/// Evidence that parses. Anyone can make that: only a [`Verifier`](crate::Verifier) says more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Evidence {
    bytes: Vec<u8>,
    claims: Claims,
    claims_span: Range<usize>,
}

impl Evidence {
    /// The most bytes that evidence may have. A real quote takes about 4,700.
    pub const MAX_LEN: usize = 12_000;

    /// Has the platform quote `claims`.
    pub fn issue(platform: &dyn Platform, claims: &Claims) -> Result<Self, PlatformError> {
        let unfit = |error: &dyn ToString| PlatformError::Evidence(error.to_string());
        let json = serde_json::to_vec(claims).map_err(|error| unfit(&error))?;
        let quote = platform.quote(&sha512(&[LABEL, &json]))?;
        let mut bytes = [&MAGIC[..], &VERSION.to_be_bytes()].concat();
        for part in [json, quote] {
            // A length that saturates is far past the limit, which parsing enforces.
            bytes.extend(u16::try_from(part.len()).unwrap_or(u16::MAX).to_be_bytes());
            bytes.extend(part);
        }
        Self::parse(&bytes).map_err(|refusal| unfit(&refusal.detail))
    }

    /// Reads the binary form.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let (len, limit) = (bytes.len(), Self::MAX_LEN);
        require!(len <= limit, Format, "evidence of {len} bytes is over the limit of {limit}");
        let cut_short = || Refusal::new(Check::Format, "the evidence is cut short");
        let mut reader = Reader(bytes);
        require!(reader.array() == Some(*MAGIC), Format, "this is not Tunic evidence");
        let version = reader.be16().ok_or_else(cut_short)?;
        require!(
            version == VERSION,
            Format,
            "evidence format {version} is unknown to this release; a newer one may read it"
        );
        let claims = reader.counted().ok_or_else(cut_short)?;
        reader.counted().ok_or_else(cut_short)?;
        require!(reader.0.is_empty(), Format, "bytes follow the evidence");
        Ok(Self {
            bytes: bytes.to_vec(),
            claims: Claims::parse(claims)?,
            claims_span: CLAIMS_OFFSET..CLAIMS_OFFSET + claims.len(),
        })
    }

    /// The binary form.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The DCAP quote.
    pub fn quote(&self) -> &[u8] {
        &self.bytes[self.claims_span.end + 2..]
    }

    /// What the sender says, true or not.
    pub fn dangerously_unverified_claims(&self) -> &Claims {
        &self.claims
    }

    /// The CPU that the quote names, truly or not.
    pub fn dangerously_unverified_cpu(&self) -> Option<CpuId> {
        Processor::dangerously_unverified(self.quote()).ok().map(|processor| processor.id)
    }

    /// The evidence as an item of a tor directory document.
    pub fn to_item(&self) -> String {
        format!("{KEYWORD}\n{}", text::armor("TUNIC EVIDENCE", &self.bytes))
    }

    /// Finds the item in a descriptor, vote or file. Two are refused, since readers could then
    /// disagree about which one counts.
    pub fn from_document(document: &[u8]) -> Result<Option<Self>, Refusal> {
        let mut lines = document.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
        let is_keyword =
            |line: &[u8]| line.split(u8::is_ascii_whitespace).next() == Some(KEYWORD.as_bytes());
        if !lines.any(is_keyword) {
            return Ok(None);
        }
        let begins = lines.next() == Some(b"-----BEGIN TUNIC EVIDENCE-----");
        require!(begins, Format, "no TUNIC EVIDENCE object follows {KEYWORD}");
        let mut base64 = Vec::new();
        loop {
            let line = lines.next().unwrap_or_default();
            if line == b"-----END TUNIC EVIDENCE-----" {
                break;
            }
            require!(!line.is_empty(), Format, "the TUNIC EVIDENCE object has no END line");
            let fits = base64.len() + line.len() <= Self::MAX_LEN.div_ceil(3) * 4;
            require!(fits, Format, "the evidence is over the limit of {} bytes", Self::MAX_LEN);
            base64.extend_from_slice(line);
        }
        require!(!lines.any(is_keyword), Format, "the document has two {KEYWORD} items");
        let bytes = STANDARD
            .decode(base64)
            .map_err(|_| Refusal::new(Check::Format, "the TUNIC EVIDENCE object is not base64"))?;
        Self::parse(&bytes).map(Some)
    }

    /// The report data that a quote over these claims has.
    pub(crate) fn report_data(&self) -> [u8; 64] {
        sha512(&[LABEL, &self.bytes[self.claims_span.clone()]])
    }
}
