//! DCAP quotes: `dcap-qvl` does the signatures, and this adds what it leaves to its caller.

use dcap_qvl::config::PckCa;
use dcap_qvl::verify::{Quote, QuoteVerifier};
use dcap_qvl::{QuotePolicy, TcbStatus, intel};

use crate::crypto::{prefix, sha256};
use crate::signatures::Remembering;
use crate::{AttestationRoot, Check, Collateral, CpuId, Hex, Measurement, Reader, Refusal};
use crate::{Evidence, require};

pub(crate) const FLAG_DEBUG: u64 = 0x02;
/// INIT and MODE64BIT. The flags are outside MRENCLAVE and the host chooses them, so any other
/// one (a provisioning key, key separation, AEX-Notify) makes an enclave that nobody has reviewed.
pub(crate) const PRODUCTION_FLAGS: u64 = 0x01 | 0x04;
pub(crate) const CERTIFICATION_PCK_CHAIN: u16 = 5;

/// The CPU that a quote's PCK certificate names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Processor {
    /// This one CPU.
    pub id: CpuId,
    /// Its model.
    pub fmspc: Hex<6>,
    /// The issuer of its certificate.
    pub ca: PckCa,
}

/// The vendor's verdict on a CPU's microcode and firmware.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tcb {
    /// In a genuine quote, never `Revoked`.
    pub status: TcbStatus,
    /// The security advisories behind it.
    pub advisories: Vec<String>,
    /// Those that would remain after every update.
    pub lasting_advisories: Vec<String>,
    /// The TCB evaluation data number of the collateral.
    pub evaluation: u32,
}

/// What a genuine quote from a production SGX enclave says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GenuineQuote {
    /// MRENCLAVE.
    pub measurement: Measurement,
    /// The bytes that the enclave chose.
    pub report_data: Hex<64>,
    /// The CPU.
    pub processor: Processor,
    /// Its security version.
    pub cpu_svn: Hex<16>,
    /// The vendor's verdict on it.
    pub tcb: Tcb,
    /// When the first part of the collateral expires.
    pub valid_until: u64,
}

impl CpuId {
    /// The name of the machine whose PCK certificates have this PPID.
    pub fn of_ppid(ppid: &[u8]) -> Self {
        Self(prefix(&sha256(&[b"tunic cpu 1\0", ppid])))
    }
}

impl Processor {
    /// Reads the certificate in a well-formed SGX quote, and checks no signature.
    pub fn dangerously_unverified(quote: &[u8]) -> Result<Self, Refusal> {
        check_layout(quote)?;
        let bad = |error| Refusal::new(Check::Quote, format_args!("bad PCK certificate: {error}"));
        let chain = intel::extract_cert_chain(&Quote::parse(quote).map_err(bad)?).map_err(bad)?;
        let leaf = chain.first().map_or(&[][..], Vec::as_slice);
        let extension = intel::parse_pck_extension(leaf).map_err(bad)?;
        Ok(Self {
            id: CpuId::of_ppid(&extension.ppid),
            fmspc: Hex(extension.fmspc),
            ca: intel::pck_ca(leaf).map_err(bad)?,
        })
    }
}

/// Checks that a quote is from a production SGX enclave on a CPU that `root` vouches for.
/// Whether its measurement, report data and TCB status will do is the caller's question.
pub fn verify(
    quote: &[u8],
    collateral: &Collateral,
    root: &AttestationRoot,
    now: u64,
) -> Result<GenuineQuote, Refusal> {
    let processor = Processor::dangerously_unverified(quote)?;
    let verifier = match root {
        AttestationRoot::Intel => QuoteVerifier::new_prod(),
        AttestationRoot::Simulated(der) => QuoteVerifier::new(der.clone()),
    };
    let entry = collateral.select(&processor)?;
    // Debug enclaves are refused below, under a check of their own.
    let claims = verifier
        .with_config::<Remembering>()
        .allow_debug(true)
        .verify_with_policy(quote, &entry.documents, now, &QuotePolicy::claims_only(now))
        .map_err(|error| explain(&error))?;
    let report = claims.report.as_sgx().ok_or_else(|| Refusal::new(Check::TeeType, "not SGX"))?;
    let flags = u64::from_le_bytes(prefix(&report.attributes));
    require!(flags & FLAG_DEBUG == 0, Debug, "a debug enclave: its host can read its memory");
    require!(
        flags == PRODUCTION_FLAGS,
        Attributes,
        "the enclave has attribute flags {flags:#x}, not {PRODUCTION_FLAGS:#x}"
    );
    Ok(GenuineQuote {
        measurement: Measurement(report.mr_enclave),
        report_data: Hex(report.report_data),
        processor,
        cpu_svn: Hex(report.cpu_svn),
        tcb: Tcb {
            status: claims.tcb.status,
            advisories: claims.tcb.advisory_ids,
            lasting_advisories: entry.lasting_advisories(claims.tcb.status),
            evaluation: claims.tcb.eval_data_number,
        },
        valid_until: claims.earliest_expiration_date,
    })
}

/// Insists on an SGX quote of version 3 with a PCK chain, and with no byte unaccounted for.
fn check_layout(quote: &[u8]) -> Result<(), Refusal> {
    let limit = Evidence::MAX_LEN;
    require!(quote.len() <= limit, Format, "the quote is over the limit of {limit} bytes");
    let mut reader = Reader(quote);
    let mut number_after = |skip: usize, width: usize| {
        let bytes = reader.take(skip).and_then(|_| reader.take(width));
        let bytes = bytes.ok_or_else(|| Refusal::new(Check::Format, "the quote is cut short"))?;
        let number = bytes.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte));
        Ok::<_, Refusal>((number, reader.0.len()))
    };
    let (version, _) = number_after(0, 2)?;
    let (tee_type, _) = number_after(2, 4)?;
    require!(tee_type != 0x81, TeeType, "a TDX quote, not SGX");
    require!(version == 3, Format, "not a DCAP quote of version 3");
    require!(tee_type == 0, TeeType, "TEE type {tee_type:#x}, not SGX");
    // Past the rest of the header and the enclave's report.
    let (signature_len, left) = number_after(40 + 384, 4)?;
    require!(signature_len <= left, Format, "the quote is cut short");
    require!(signature_len == left, Format, "bytes follow the quote");
    // Past the signature, the attestation key, and the quoting enclave's report and signature.
    let (authentication_len, _) = number_after(64 + 64 + 384 + 64, 2)?;
    let (certification_type, _) = number_after(authentication_len, 2)?;
    let (certification_len, left) = number_after(0, 4)?;
    require!(certification_len == left, Format, "the quote's lengths disagree");
    require!(
        certification_type == usize::from(CERTIFICATION_PCK_CHAIN),
        Quote,
        "the quote carries no PCK certificate chain (certification data type \
         {certification_type}); its host needs Intel's quote provider library and a PCCS"
    );
    Ok(())
}

/// Sorts an error from `dcap-qvl`. That keeps the type of a failed certificate check, and has only
/// text for its own. Every branch refuses, so a change in its wording can at worst misname the check.
fn explain(error: &anyhow::Error) -> Refusal {
    let (path_error, error) = (error.downcast_ref::<webpki::Error>(), format!("{error:#}"));
    let mentions = |words: &[&str]| words.iter().any(|word| error.contains(word));
    let is_revoked = matches!(path_error, Some(webpki::Error::CertRevoked));
    let (check, summary) = if is_revoked || error == "TCB status is invalid: Revoked" {
        (Check::Revoked, "the vendor has revoked a certificate or TCB level of this CPU")
    } else if let Some(webpki::Error::CrlExpired { .. }) = path_error {
        (Check::Collateral, "a revocation list has expired; refresh with `tunic collateral`")
    } else if mentions(&["TCBInfo expired", "QE Identity expired"]) {
        (Check::Collateral, "it has expired; refresh with `tunic collateral`")
    } else if mentions(&["in the future"]) {
        (Check::Collateral, "it is not valid yet; check the clock")
    } else if mentions(&["CRL", "Crl", "quote_collateral", "TcbInfo", "QeIdentity"]) {
        (Check::Collateral, "it is damaged or not from the attestation root; fetch it again")
    } else if mentions(&["No matching TCB level", "below minimum required"]) {
        (Check::TcbStatus, "the host is below every TCB level that the vendor lists; update it")
    } else {
        (Check::Quote, "it does not verify under the attestation root")
    };
    Refusal::new(check, format_args!("{summary} ({error})"))
}
