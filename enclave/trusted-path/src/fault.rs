//! All that can go wrong between an enclave and the firmware.

use tunic_attest::Hex;

use crate::operation::Status;

/// Why a step failed. Each message is safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathFault {
    /// The daemon is out of reach, or says that it failed.
    #[error("{0}")]
    Daemon(String),
    /// Bytes that do not parse.
    #[error("{0} is malformed")]
    Malformed(&'static str),
    /// The TPM is not one of the policy's.
    #[error(
        "the TPM's key is {0}, which the policy does not list; `tunic smm enrol-host` prints the \
         lines for its signers"
    )]
    UnlistedTpm(Hex<32>),
    /// The quote proves nothing about this boot.
    #[error("the TPM quote {0}")]
    Quote(&'static str),
    /// The event log is not the story of the quoted PCR and the offered key.
    #[error("the event log {0}")]
    Log(&'static str),
    /// The ROM is not one of the policy's.
    #[error(
        "the firmware is {0}, which the policy does not list; the ROM has changed, or something \
         has extended PCR 2 since"
    )]
    UnlistedFirmware(Hex<32>),
    /// A frame that is not the module's answer to ours.
    #[error("a frame from the firmware was forged, altered, replayed or out of order")]
    Forged,
    /// An error frame, which anyone could have written.
    #[error("the firmware seems to have dropped a frame: {0}")]
    Dropped(&'static str),
    /// The module's own, authenticated refusal.
    #[error("{0}")]
    Refused(Status),
    /// A reading that was too old to use when it came.
    #[error("the firmware's reading was delayed by over a second")]
    Delayed,
    /// A Roughtime answer that fails a check.
    #[error("the Roughtime answer {0}")]
    Roughtime(&'static str),
    /// A Roughtime answer that is too vague, or took too long.
    #[error(
        "the Roughtime answer leaves {error} s open, and the policy's max_error is {most}; it was \
         delayed, or the server's radius is too large"
    )]
    Vague {
        /// In seconds.
        error: u64,
        /// The policy's limit.
        most: u32,
    },
    /// A signed answer that the firmware's elapsed time rules out.
    #[error("the Roughtime answer contradicts the one before it and the time elapsed since")]
    Contradiction,
    /// Nothing ties the elapsed time to the calendar now.
    #[error("no Roughtime server answers; check that UDP reaches those that the policy names")]
    Unanchored,
    /// The RTC is allowed, but cannot be right.
    #[error("the RTC cannot anchor the time: {0}")]
    Rtc(&'static str),
    /// The clock would have to stand still for too long.
    #[error("the newly anchored time is {0} s before one that was in use; start the node again")]
    Backwards(u64),
    /// The cryptographic library failed.
    #[error("there is no randomness, or a key is unusable")]
    Cryptography,
}

/// Fails with `fault` unless `condition` holds.
pub(crate) fn check(condition: bool, fault: PathFault) -> Result<(), PathFault> {
    if condition { Ok(()) } else { Err(fault) }
}
