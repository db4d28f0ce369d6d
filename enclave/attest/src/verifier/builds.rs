//! From a stranger's evidence to a verdict, for a user who trusts builds and no operator.
//!
//! The relay's operator may be its only signer, and may hold its identity key. So nothing counts
//! that a policy of theirs could change: not its root, its version, or where the identity is from.
//! After the steps 1 to 3 of a [`Verifier`](super::Verifier):
//!
//! 4. The enclave runs tor in the expected role, and the user accepts its machine and that one's TCB.
//! 5. Its evidence is about this peer's keys, and those have a [`KeyLabel`].
//! 6. The user trusts its build, and every other that can hold those keys.
//! 7. The user accepts the tor options under which they serve.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Attested, Authentic, Expect};
use crate::policy::Machines;
use crate::quote::Tcb;
use crate::text::utc;
use crate::{AttestationRoot, Check, Collateral, Evidence, Hex, KeyLabel, Measurement, Origin};
use crate::{CpuId, Policy, Refusal, Role, TcbStatus, require};

/// The builds of tor that a user trusts, and on which terms. Nobody signs it: it is the user's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Builds {
    /// A build is trusted while any of these names it.
    pub listings: Vec<Listing>,
    /// The [digests](KeyLabel::digest_of) of the accepted `tor_options`.
    pub options: BTreeSet<Hex<32>>,
    /// Time never goes below this.
    pub issued: u64,
    /// Who vouches for CPUs.
    pub attestation_root: AttestationRoot,
    /// The accepted TCB statuses.
    pub tcb_statuses: Vec<TcbStatus>,
    /// Until when a CPU whose only fault is to be out of date is accepted.
    pub out_of_date_until: Option<u64>,
    /// The oldest TCB evaluation that collateral may be from.
    pub min_tcb_evaluation: u32,
    /// Which machines count.
    #[serde(default)]
    pub machines: Machines,
}

/// Somebody's word for a build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// Its MRENCLAVE.
    pub measurement: Measurement,
    /// When the build is withdrawn.
    pub until: Option<u64>,
    /// When the word is too old to go by.
    pub expires: Option<u64>,
}

impl From<&Policy> for Builds {
    /// Signers who can list any build gain nothing by options, so theirs are accepted too.
    fn from(policy: &Policy) -> Self {
        let releases = policy.programs.get(Role::Relay.program()).into_iter().flatten();
        let expires = Some(policy.expires);
        let listings =
            releases.map(|it| Listing { measurement: it.measurement, until: it.until, expires });
        Self {
            listings: listings.collect(),
            options: [&[], &policy.tor_options[..]]
                .into_iter()
                .flat_map(KeyLabel::digest_of)
                .collect(),
            issued: policy.issued,
            attestation_root: policy.attestation_root.clone(),
            tcb_statuses: policy.tcb_statuses.clone(),
            out_of_date_until: policy.out_of_date_until,
            min_tcb_evaluation: policy.min_tcb_evaluation,
            machines: policy.machines.clone().unwrap_or_default(),
        }
    }
}

impl Builds {
    /// The time to judge by.
    pub fn clamp(&self, now: u64) -> u64 {
        now.max(self.issued)
    }

    /// The last moment before the next of its dates passes, which could change a verdict.
    pub fn steady_until(&self, now: u64) -> u64 {
        let dates = self.listings.iter().flat_map(|it| [it.until, it.expires]);
        let dates = dates.chain([self.out_of_date_until]).flatten();
        dates.filter(|&date| date >= self.clamp(now)).min().unwrap_or(u64::MAX)
    }

    /// Refuses a build that is not trusted, or no longer. `it` says what the build is to the peer.
    pub fn trusts(&self, it: &str, build: &Measurement, now: u64) -> Result<(), Refusal> {
        let now = self.clamp(now);
        let standing = (self.listings.iter())
            .filter(|it| it.measurement == *build && it.until.is_none_or(|until| now <= until));
        let Some(expires) = standing.map(|it| it.expires.unwrap_or(u64::MAX)).max() else {
            let detail = format!("{it} the build {build}, which is not trusted");
            return Err(Refusal::new(Check::Measurement, detail));
        };
        require!(
            now <= expires,
            PolicyExpired,
            "{it} the build {build}, whose policy expired at {}; get a newer one from its signers",
            utc(expires)
        );
        Ok(())
    }

    /// Refuses a machine that does not count, or whose TCB is not accepted at the time `now`.
    pub fn accepts_machine(&self, id: CpuId, tcb: &Tcb, now: u64) -> Result<(), Refusal> {
        use TcbStatus as S;
        let Machines { allow, deny, advisories } = &self.machines;
        require!(!deny.contains(&id), Machine, "the machine {id} is banned");
        let is_allowed = allow.iter().all(|allowed| allowed.contains(&id));
        require!(is_allowed, Machine, "the machine {id} is not among those allowed");
        let (evaluation, least) = (tcb.evaluation, self.min_tcb_evaluation);
        require!(
            evaluation >= least,
            TcbEvaluation,
            "the collateral is from TCB evaluation {evaluation}, and the policy demands {least}; \
             refresh with `tunic collateral --policy`"
        );

        // Grace judges a CPU as if it were updated. So it forgives no configuration or design.
        let in_grace = self.out_of_date_until.is_some_and(|until| self.clamp(now) <= until);
        let (status, lasting) = (tcb.status, &tcb.lasting_advisories);
        let (updated, standing): (&[_], _) = match status {
            S::OutOfDate if in_grace => (&[S::UpToDate, S::SWHardeningNeeded], lasting),
            S::OutOfDateConfigurationNeeded if in_grace => {
                (&[S::ConfigurationNeeded, S::ConfigurationAndSWHardeningNeeded], lasting)
            }
            _ => (&[], &tcb.advisories),
        };
        require!(
            self.tcb_statuses.iter().any(|it| *it == status || updated.contains(it)),
            TcbStatus,
            "the CPU's status is {status}, which is not accepted; `tunic status` on its host names \
             the cause"
        );
        for advisory in standing {
            require!(
                advisory == Machines::MITIGATED || advisories.contains(advisory),
                TcbStatus,
                "the CPU's status is {status} with the advisory {advisory}, which is not accepted"
            );
        }
        Ok(())
    }
}

/// Judges relays of any root by the builds that can hold their keys.
#[derive(Clone, Debug)]
pub struct BuildVerifier {
    /// Whom it trusts.
    pub builds: Builds,
    /// The collateral that it judges by.
    pub collateral: Collateral,
}

impl BuildVerifier {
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
        let root = &self.builds.attestation_root;
        Authentic::new(evidence, &self.collateral, root, self.builds.clamp(now))
    }

    /// Steps 3 to 7, which are the same for every purpose.
    pub fn appraise(
        &self,
        authentic: &Authentic,
        expect: &Expect,
        now: u64,
    ) -> Result<Attested, Refusal> {
        let (Authentic { claims, quote, .. }, builds) = (authentic, &self.builds);
        let now = builds.clamp(now);
        authentic.check_current(&builds.attestation_root, now)?;

        expect.check_program_and_role(claims)?;
        builds.trusts("it runs", &quote.measurement, now)?;
        builds.accepts_machine(quote.processor.id, &quote.tcb, now)?;

        let bound = expect.binding.check(&claims.statement)?;
        let Some(label) = &bound.key_label else {
            return Err(Refusal::new(Check::Origin, "its keys are confined to no builds"));
        };
        for build in &label.builds {
            builds.trusts("its onion key can go to", build, now)?;
        }
        let Some(options) = label.options else {
            let detail = "it serves under whatever tor options its signers choose";
            return Err(Refusal::new(Check::Options, detail));
        };
        require!(
            builds.options.contains(&options),
            Options,
            "it serves under tor options with the digest {options}, which are not accepted"
        );
        Ok(authentic.attested(bound, claims.origin == Origin::Imported))
    }
}
