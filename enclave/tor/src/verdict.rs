//! What C learns of a peer, and the objections that only C is in a place to raise.

use std::ffi::c_char;

use tunic_attest::{Attested, Check, Refusal};

use crate::ffi::c_array;

/// A word that C may copy by assignment.
#[repr(C)]
pub struct Name {
    pub text: [c_char; 41],
}

#[repr(C)]
pub enum Status {
    Refused,
    Attested,
    /// No worker has checked the signatures yet.
    Unchecked,
}

#[repr(C)]
pub struct Verdict {
    pub status: Status,
    /// If attested: the CPU that the verified quote names.
    pub cpu: Name,
    /// If attested: whether a lookup to its ntor key reaches an oblivious store, and nobody else.
    pub answers_lookups: bool,
    /// If attested: until when that holds, under the same policy and collateral.
    pub until: u64,
    /// If not: the check that is not passed.
    pub check: Check,
    /// If not: whether it may be with a newer policy or other collateral, or in a moment.
    pub is_inconclusive: bool,
    /// If not: one line for the log.
    reason: [c_char; 512],
}

impl Verdict {
    pub fn attested(peer: &Attested, until: u64) -> Self {
        let cpu = Name { text: c_array(&peer.quote.processor.id.to_string()) };
        let answers_lookups = peer.bound.pir && peer.has_secret_onion_key();
        let (status, is_inconclusive) = (Status::Attested, false);
        Self { status, cpu, answers_lookups, until, is_inconclusive, ..Self::unchecked() }
    }

    pub fn refused(refusal: &Refusal, is_inconclusive: bool) -> Self {
        let (check, reason) = (refusal.check, c_array(&refusal.to_string()));
        Self { status: Status::Refused, check, is_inconclusive, reason, ..Self::unchecked() }
    }

    pub fn unchecked() -> Self {
        let (cpu, reason) = (Name { text: [0; _] }, c_array("its evidence is not checked yet"));
        let (status, check) = (Status::Unchecked, Check::Quote);
        Self { status, cpu, answers_lookups: false, until: 0, check, is_inconclusive: true, reason }
    }
}

/// A fault of a peer's that lies in what it does, and not in its evidence.
#[repr(C)]
#[expect(dead_code, reason = "only C makes these")]
enum Objection {
    GivesNone,
    Silence,
    WrongMessage,
    Unbound,
    CpuIsFull,
    OtherCpu,
    NoSighting,
}

#[unsafe(no_mangle)]
extern "C" fn tunic_verdict_on(objection: Objection) -> Verdict {
    use Check::{CpuLimit, NoEvidence, Role, Signature};
    let (check, detail) = match objection {
        Objection::GivesNone => (NoEvidence, "it gives none"),
        Objection::Silence => (NoEvidence, "it does not answer our request"),
        Objection::WrongMessage => (Role, "its evidence does not fit how it authenticated"),
        Objection::Unbound => (Signature, "its evidence is not bound to a TLS 1.3 session"),
        Objection::CpuIsFull => (CpuLimit, "its CPU runs as many relays as the policy allows"),
        Objection::OtherCpu => (CpuLimit, "it answers from another CPU than it publishes"),
        Objection::NoSighting => {
            (CpuLimit, "it has not lately shown its CPU on a link that we opened")
        }
    };
    Verdict::refused(&Refusal::new(check, detail), false)
}

#[unsafe(no_mangle)]
extern "C" fn tunic_check_name(check: Check) -> Name {
    Name { text: c_array(&check.to_string()) }
}
