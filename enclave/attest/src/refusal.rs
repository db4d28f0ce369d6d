//! Why something was not believed.

use derive_more::Display;
use serde::Serialize;

use crate::text::printable;

/// The check that failed. Logs and reports carry its name, in kebab case.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Check {
    /// The bytes do not parse, or are too many.
    Format,
    /// The quote is not from SGX.
    TeeType,
    /// The verifier's collateral is missing, stale or not from the attestation root.
    Collateral,
    /// The quote's signatures do not lead to the attestation root.
    Quote,
    /// The vendor has revoked the CPU's certificate or its TCB level.
    Revoked,
    /// The host can read the enclave's memory.
    Debug,
    /// The enclave was launched with other attributes that no release has.
    Attributes,
    /// The build is not accepted.
    Measurement,
    /// The CPU's TCB status, or an advisory against it, is not accepted.
    TcbStatus,
    /// The collateral is from an older TCB evaluation than the policy demands.
    TcbEvaluation,
    /// The quote is not over these claims.
    ReportData,
    /// The policy is malformed, short of signatures, or older than the one held.
    Policy,
    /// The policy has expired.
    PolicyExpired,
    /// The policy or the enclave belongs to other signers.
    PolicyRoot,
    /// The enclave runs another program.
    Program,
    /// The enclave has another role.
    Role,
    /// The evidence is for other keys than the peer's.
    Keys,
    /// The identity may be known outside an enclave.
    Origin,
    /// The enclave is not on the clock that the policy demands.
    Clock,
    /// The enclave is not in a tunnel that the policy demands.
    Tunnel,
    /// The peer or document shows no evidence.
    NoEvidence,
    /// The descriptor or link that carries the evidence is not signed as tor requires.
    Signature,
    /// The relay has no place on its CPU, or does not show that it runs there.
    CpuLimit,
    /// The relay serves under tor options that are not accepted.
    Options,
    /// The machine is banned, or not among those allowed.
    Machine,
}

/// A failed check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{check}: {detail}")]
pub struct Refusal {
    /// Which check.
    pub check: Check,
    /// One line that is safe to log.
    pub detail: String,
}

impl Refusal {
    /// The longest detail, in bytes.
    pub const MAX_DETAIL: usize = 400;

    /// Makes a refusal. `detail` may quote a stranger: it is cleaned and cut short here.
    pub fn new(check: Check, detail: impl std::fmt::Display) -> Self {
        Self { check, detail: printable(&detail.to_string(), Self::MAX_DETAIL) }
    }
}

/// Returns a [`Refusal`] by the named [`Check`] unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $check:ident, $($detail:tt)+) => {
        if !$condition {
            return Err($crate::Refusal::new($crate::Check::$check, format_args!($($detail)+)));
        }
    };
}
