//! From a stranger's evidence to a verdict.
//!
//! [`Verifier::authenticate`] does the signatures, and depends on neither the peer nor the purpose:
//! 1. The quote is from a production SGX enclave on a CPU that the attestation root vouches for.
//! 2. It is over exactly these claims.
//!
//! [`Verifier::appraise`] is cheap, and is repeated on every use:
//! 3. The collateral and, where it counts, the policy are still valid.
//! 4. The enclave obeys our policy root, and has the expected program and role.
//! 5. The policy accepts its build, its machine, that one's TCB and its clock.
//! 6. Its statement is the one expected, about this peer, and its keys were never outside an
//!    enclave unless the policy allows that.
//! 7. Where its onion key counts, the policy accepts every build that can hold that key.
//! 8. A node is in a tunnel if the policy demands that.

mod binding;
mod builds;

pub use binding::{Binding, DangerouslyUnbound, ExpectKeys, ExpectOffer, ExpectVoucher};
pub use binding::{Expect, Purpose};
pub use builds::{BuildVerifier, Builds, Listing};

use crate::quote::{self, GenuineQuote};
use crate::text::utc;
use crate::{AttestationRoot, Claims, Collateral, Evidence, NodeEvidence, PolicyRoot, Refusal};
use crate::{SignedPolicy, require};

/// Judges evidence by one policy and one bundle of collateral.
#[derive(Clone, Debug)]
pub struct Verifier {
    policy: SignedPolicy,
    builds: Builds,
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
    /// Steps 1 and 2.
    fn new(
        evidence: &Evidence,
        collateral: &Collateral,
        root: &AttestationRoot,
        now: u64,
    ) -> Result<Self, Refusal> {
        let quote = quote::verify(evidence.quote(), collateral, root, now)?;
        let bound = quote.report_data.0 == evidence.report_data();
        require!(bound, ReportData, "the quote is not over these claims");
        Ok(Self {
            valid_until: quote.valid_until,
            claims: evidence.dangerously_unverified_claims().clone(),
            quote,
            vouched_by: root.clone(),
        })
    }

    /// What the quote says of the build and the CPU, acceptable or not.
    pub fn quote(&self) -> &GenuineQuote {
        &self.quote
    }

    /// The root that the enclave says it obeys.
    pub fn policy_root(&self) -> PolicyRoot {
        self.claims.policy_root
    }

    fn check_current(&self, root: &AttestationRoot, now: u64) -> Result<(), Refusal> {
        require!(self.vouched_by == *root, Quote, "it was checked under another attestation root");
        require!(
            now <= self.quote.valid_until,
            Collateral,
            "it expired at {}; refresh with `tunic collateral`",
            utc(self.quote.valid_until)
        );
        Ok(())
    }

    fn attested<S>(&self, bound: S, imported: bool) -> Attested<S> {
        let simulated = self.vouched_by != AttestationRoot::Intel;
        Attested {
            claims: self.claims.clone(),
            bound,
            quote: self.quote.clone(),
            imported,
            simulated,
        }
    }
}

/// An enclave that passed every check.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attested<S = NodeEvidence> {
    /// What it says.
    pub claims: Claims,
    /// What the [`Binding`] has made of its statement.
    pub bound: S,
    /// Its build and its CPU.
    pub quote: GenuineQuote,
    /// Its identity was imported, or born below the policy's minimum.
    pub imported: bool,
    /// All of this rests on a simulated root, and protects nothing.
    pub simulated: bool,
}

impl Attested {
    /// Whether its onion key has never been outside an enclave. One with a label was made inside,
    /// whatever became of the identity.
    pub fn has_secret_onion_key(&self) -> bool {
        self.bound.key_label.is_some() || !self.imported
    }
}

impl Verifier {
    /// Makes a verifier.
    pub fn new(policy: SignedPolicy, collateral: Collateral) -> Self {
        Self { builds: policy.policy().into(), policy, collateral }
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
    pub fn verify<B: Binding>(
        &self,
        evidence: &Evidence,
        expect: &Expect<B>,
        now: u64,
    ) -> Result<Attested<B::Bound>, Refusal> {
        self.appraise(&self.authenticate(evidence, now)?, expect, now)
    }

    /// Steps 1 and 2.
    pub fn authenticate(&self, evidence: &Evidence, now: u64) -> Result<Authentic, Refusal> {
        let policy = self.policy.policy();
        Authentic::new(evidence, &self.collateral, &policy.attestation_root, policy.clamp(now))
    }

    /// Steps 3 to 8.
    pub fn appraise<B: Binding>(
        &self,
        authentic: &Authentic,
        expect: &Expect<B>,
        now: u64,
    ) -> Result<Attested<B::Bound>, Refusal> {
        let Authentic { claims, quote, .. } = authentic;
        let policy = self.policy.policy();

        authentic.check_current(&policy.attestation_root, policy.clamp(now))?;
        if expect.purpose != Purpose::Link {
            policy.check_fresh(now)?;
        }

        let (theirs, ours) = (claims.policy_root, self.policy.root());
        require!(theirs == ours, PolicyRoot, "the enclave obeys root {theirs}, not {ours}");
        expect.check_program_and_role(claims)?;

        policy.accepts(&claims.program, &quote.measurement, now)?;
        self.builds.accepts_machine(quote.processor.id, &quote.tcb, now)?;
        policy.accepts_clock(claims)?;

        let bound = expect.binding.bind(&claims.statement, policy)?;
        let mut origin = claims.origin.clone();
        origin.was_in(claims, quote);
        let shortfall = policy.min_birth.shortfall(&origin);
        if let Some(cause) = &shortfall {
            require!(
                policy.allow_imported || expect.purpose == Purpose::Transfer,
                Origin,
                "the identity {cause}, and the policy does not allow imported identities"
            );
        }
        if let Some(NodeEvidence { key_label, tunnel, .. }) = claims.statement.node() {
            // Links and votes rest on signing keys alone. So they outlast the moments in which one
            // end has a new policy and the other does not.
            if expect.purpose != Purpose::Link && expect.binding.rests_on_onion_key() {
                key_label.iter().try_for_each(|label| label.check(policy, now))?;
            }
            // A newborn's evidence names no tunnel. Holding this policy, it serves only in one.
            let will_join = tunnel.is_none() && claims.policy_version >= policy.version;
            if expect.binding.is_serving() || !will_join {
                policy.accepts_tunnel(claims.role, tunnel.as_ref())?;
            }
        }

        Ok(authentic.attested(bound, shortfall.is_some()))
    }
}
