//! From a stranger's evidence to a verdict.
//!
//! [`Verifier::authenticate`] does the signatures, and depends on neither the peer nor the purpose:
//! 1. The quote is from a production SGX enclave on a CPU that the attestation root vouches for.
//! 2. It is over exactly these claims.
//!
//! [`Verifier::appraise`] is cheap, and is repeated on every use:
//! 3. The collateral and, where it counts, the policy are still valid.
//! 4. The enclave obeys our policy root, and has the expected program and role.
//! 5. The policy accepts its build, its CPU's TCB and its clock.
//! 6. Its keys are the peer's, and were never outside an enclave unless the policy allows that.
//! 7. Where its onion key counts, the policy accepts every build that can hold that key.

mod expect;

use serde::Serialize;

pub use expect::{Expect, ExpectKeys, Purpose};

use crate::quote::{self, GenuineQuote};
use crate::text::utc;
use crate::{AttestationRoot, Claims, Collateral, CpuId, Evidence, Hex, Measurement, Refusal};
use crate::{SignedPolicy, TcbStatus, require};

/// Judges evidence by one policy and one bundle of collateral.
#[derive(Clone, Debug)]
pub struct Verifier {
    policy: SignedPolicy,
    collateral: Collateral,
}

/// Claims that some genuine enclave made. It could be anyone's program.
///
/// A cache of these must be emptied when the collateral changes, or revocations go unseen.
#[derive(Clone, Debug)]
pub struct Authentic {
    /// When the collateral behind it expires.
    pub valid_until: u64,
    claims: Claims,
    quote: GenuineQuote,
    vouched_by: AttestationRoot,
}

impl Authentic {
    /// What the quote says of the build and the CPU, acceptable or not.
    pub fn quote(&self) -> &GenuineQuote {
        &self.quote
    }
}

/// An enclave that passed every check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Attested {
    /// What it says.
    pub claims: Claims,
    /// Its build.
    pub measurement: Measurement,
    /// Its CPU.
    pub cpu: CpuId,
    /// That CPU's model.
    pub fmspc: Hex<6>,
    /// That CPU's security version.
    pub cpu_svn: Hex<16>,
    /// The vendor's verdict on that CPU.
    pub tcb_status: TcbStatus,
    /// The security advisories behind the verdict.
    pub advisories: Vec<String>,
    /// Its identity was imported, or born below the policy's minimum.
    pub imported: bool,
    /// All of this rests on a simulated root, and protects nothing.
    pub simulated: bool,
}

impl Verifier {
    /// Makes a verifier.
    pub fn new(policy: SignedPolicy, collateral: Collateral) -> Self {
        Self { policy, collateral }
    }

    /// The policy that it judges by.
    pub fn policy(&self) -> &SignedPolicy {
        &self.policy
    }

    /// The collateral that it judges by.
    pub fn collateral(&self) -> &Collateral {
        &self.collateral
    }

    /// Both stages.
    pub fn verify(
        &self,
        evidence: &Evidence,
        expect: &Expect,
        now: u64,
    ) -> Result<Attested, Refusal> {
        self.appraise(&self.authenticate(evidence, now)?, expect, now)
    }

    /// Steps 1 and 2.
    pub fn authenticate(&self, evidence: &Evidence, now: u64) -> Result<Authentic, Refusal> {
        let policy = self.policy.policy();
        let root = &policy.attestation_root;
        let quote = quote::verify(evidence.quote(), &self.collateral, root, policy.clamp(now))?;
        let bound = quote.report_data.0 == evidence.report_data();
        require!(bound, ReportData, "the quote is not over these claims");
        Ok(Authentic {
            valid_until: quote.valid_until,
            claims: evidence.dangerously_unverified_claims().clone(),
            quote,
            vouched_by: root.clone(),
        })
    }

    /// Steps 3 to 7.
    pub fn appraise(
        &self,
        authentic: &Authentic,
        expect: &Expect,
        now: u64,
    ) -> Result<Attested, Refusal> {
        let Authentic { claims, quote, vouched_by, .. } = authentic;
        let policy = self.policy.policy();

        let same_vendor = *vouched_by == policy.attestation_root;
        require!(same_vendor, Quote, "it was checked under another attestation root");
        require!(
            policy.clamp(now) <= quote.valid_until,
            Collateral,
            "it expired at {}; refresh with `tunic collateral`",
            utc(quote.valid_until)
        );
        if expect.purpose != Purpose::Link {
            policy.check_fresh(now)?;
        }

        let (theirs, ours) = (claims.policy_root, self.policy.root());
        require!(theirs == ours, PolicyRoot, "the enclave obeys root {theirs}, not {ours}");
        expect.check_program_and_role(claims)?;

        policy.accepts(&claims.program, &quote.measurement, now)?;
        let (evaluation, least) = (quote.tcb_evaluation, policy.min_tcb_evaluation);
        require!(
            evaluation >= least,
            TcbEvaluation,
            "the collateral is from TCB evaluation {evaluation}, and the policy demands {least}; \
             refresh with `tunic collateral`"
        );
        policy.accepts_tcb(quote.tcb_status, now)?;
        policy.accepts_clock(claims)?;

        expect.keys.check(claims)?;
        let shortfall = policy.min_birth.shortfall(&claims.origin);
        if let Some(cause) = &shortfall {
            require!(
                policy.allow_imported || expect.purpose == Purpose::Transfer,
                Origin,
                "the identity {cause}, and the policy does not allow imported identities"
            );
        }
        if let Some(label) = claims.key_label.as_ref().filter(|_| expect.rests_on_onion_key()) {
            label.check(policy, now)?;
        }

        Ok(Attested {
            claims: claims.clone(),
            measurement: quote.measurement,
            cpu: quote.processor.id,
            fmspc: quote.processor.fmspc,
            cpu_svn: quote.cpu_svn,
            tcb_status: quote.tcb_status,
            advisories: quote.advisories.clone(),
            imported: shortfall.is_some(),
            simulated: policy.is_simulated(),
        })
    }
}
