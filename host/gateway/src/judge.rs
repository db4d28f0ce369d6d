//! From a node's evidence to a verdict.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use tunic_attest::{Binding, Check, Evidence, Expect, Origin, Policy, Purpose, Statement};
use tunic_attest::{Refusal, Tunnel, TunnelKey, Verifier, require};
use tunic_common::text;
use tunic_trust::TrustArgs;

use crate::Address;
use crate::config::{Config, Node};
use crate::state::{Admission, Owned};

const MAX_FILE_LEN: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Admitted,
    Refused,
    /// Something that the check needs is missing or out of date.
    Unchecked,
}

/// The verdict on one node.
#[derive(Clone, Debug, Serialize)]
pub struct Judged {
    pub name: String,
    pub verdict: Verdict,
    pub check: Option<Check>,
    pub detail: Option<String>,
    /// Its peer's, if it is to have one.
    pub key: Option<TunnelKey>,
    pub addresses: BTreeSet<Address>,
    #[serde(skip)]
    pub admission: Option<Admission>,
    /// When the collateral behind an admission expires.
    #[serde(skip)]
    pub valid_until: Option<u64>,
}

impl Judged {
    /// Leaves the node without a peer, and says why.
    pub fn turn_away(&mut self, refusal: Refusal) {
        self.verdict = if is_final(&refusal) { Verdict::Refused } else { Verdict::Unchecked };
        (self.check, self.detail) = (Some(refusal.check), Some(refusal.detail));
        (self.key, self.admission, self.valid_until) = (None, None, None);
    }
}

/// Whether the fault is the enclave's, and not that of a file on the gateway.
fn is_final(refusal: &Refusal) -> bool {
    use Check::{Collateral, Format, NoEvidence, Policy, PolicyExpired, TcbEvaluation};
    let ours = [Collateral, Format, NoEvidence, Policy, PolicyExpired, TcbEvaluation];
    !ours.contains(&refusal.check)
}

pub struct Judge {
    /// It can be there although the collateral is not.
    pub policy: Option<Policy>,
    pub verifier: Result<Verifier, Refusal>,
    pub gateway: TunnelKey,
    pub now: u64,
}

impl Judge {
    pub fn new(config: &Config, gateway: TunnelKey, now: u64) -> Self {
        let trust = TrustArgs {
            policy: Some(config.policy.clone()),
            root: Some(config.root),
            collateral: config.collateral.clone(),
        };
        let policy = trust.signed_policy().ok().map(|signed| signed.policy().clone());
        let lacking = if policy.is_some() { Check::Collateral } else { Check::Policy };
        let verifier = trust.verifier().map_err(|e| Refusal::new(lacking, format_args!("{e:#}")));
        Self { policy, verifier, gateway, now }
    }

    /// Judges the node by its evidence file. If that cannot be checked, a peer that it has in
    /// `owned` stays, unless the evidence on which that was admitted is now refused.
    pub fn node(&self, name: &str, node: &Node, owned: &Owned) -> Judged {
        let file = text::read("evidence", &node.evidence, MAX_FILE_LEN)
            .map_err(|error| Refusal::new(Check::NoEvidence, format_args!("{error:#}")));
        self.node_with(name, node, file.and_then(|file| evidence_in(&file)), owned)
    }

    pub fn node_with(
        &self,
        name: &str,
        node: &Node,
        evidence: Result<Evidence, Refusal>,
        owned: &Owned,
    ) -> Judged {
        let unjudged = Judged {
            name: name.into(),
            verdict: Verdict::Admitted,
            check: None,
            detail: None,
            key: None,
            addresses: node.addresses.clone(),
            admission: None,
            valid_until: None,
        };
        let mut judged = unjudged.clone();
        match evidence.and_then(|evidence| self.admit(unjudged, node, &evidence)) {
            Ok(admitted) => return admitted,
            Err(refusal) => judged.turn_away(refusal),
        }
        let mut held = owned.iter().filter_map(|(key, why)| Some((key, why.as_ref()?)));
        let held = held.find(|(_, why)| why.node == name && judged.verdict == Verdict::Unchecked);
        if let Some((&key, admission)) = held {
            match self.review(&judged, node, admission) {
                Err(refusal) if is_final(&refusal) => judged.turn_away(refusal),
                _ => (judged.key, judged.admission) = (Some(key), Some(admission.clone())),
            }
        }
        judged
    }

    fn admit(&self, judged: Judged, node: &Node, evidence: &Evidence) -> Result<Judged, Refusal> {
        let verifier = self.verifier.as_ref().map_err(Refusal::clone)?;
        let expect = Expect {
            program: &node.program,
            roles: &[evidence.dangerously_unverified_claims().role],
            binding: ExpectTunnel { gateway: self.gateway, node },
            // The tunnel's key has an origin of its own, which counts in place of the identity's.
            purpose: Purpose::Transfer,
        };
        let authentic = verifier.authenticate(evidence, self.now)?;
        let attested = verifier.appraise(&authentic, &expect, self.now)?;
        let Tunnel { key, mut origin, .. } = attested.bound;
        origin.was_in(&attested.claims, &attested.quote);
        check_origin(&origin, verifier.policy().policy())?;
        let (node, measurement) = (judged.name.clone(), attested.quote.measurement);
        Ok(Judged {
            key: Some(key),
            admission: Some(Admission { node, measurement, evidence: evidence.to_item() }),
            valid_until: Some(authentic.valid_until),
            ..judged
        })
    }

    /// Checks an earlier admission again. What needs no collateral comes first, so that stale
    /// collateral does not keep a build that the policy has withdrawn.
    fn review(&self, judged: &Judged, node: &Node, admission: &Admission) -> Result<(), Refusal> {
        let evidence = evidence_in(admission.evidence.as_bytes())?;
        if let Some(policy) = &self.policy {
            policy.accepts(&node.program, &admission.measurement, self.now)?;
            // These claims were verified at the admission.
            let statement = &evidence.dangerously_unverified_claims().statement;
            ExpectTunnel { gateway: self.gateway, node }.bind(statement, policy)?;
        }
        self.admit(judged.clone(), node, &evidence).map(drop)
    }
}

fn evidence_in(file: &[u8]) -> Result<Evidence, Refusal> {
    let lacking =
        || Refusal::new(Check::NoEvidence, "the file is not an offer from `tunic tunnel`");
    Evidence::from_document(file)?.ok_or_else(lacking)
}

/// A tunnel of `node`'s to `gateway`, offered or in use. WireGuard's handshake has the peer prove
/// that it holds the key.
struct ExpectTunnel<'a> {
    gateway: TunnelKey,
    node: &'a Node,
}

impl Binding for ExpectTunnel<'_> {
    type Bound = Tunnel;

    fn bind(&self, statement: &Statement, policy: &Policy) -> Result<Tunnel, Refusal> {
        let tunnel = match statement {
            Statement::TunnelOffer { tunnel_offer } => Some(tunnel_offer),
            other => other.node().and_then(|node| node.tunnel.as_ref()),
        };
        let fix = "the evidence names no tunnel; use the offer from `tunic tunnel`";
        let tunnel = tunnel.ok_or_else(|| Refusal::new(Check::Keys, fix))?;
        // Anyone can copy an offer, but no two nodes are listed with the same address.
        let offered = &tunnel.addresses;
        require!(
            offered.iter().eq(self.node.addresses.iter().map(|address| &address.0)),
            Keys,
            "the offer is for the addresses {offered:?}; list the same as in the node's \
             tunnel.toml, and use its newest offer"
        );
        let (named, gateway) = (tunnel.gateway, self.gateway);
        require!(named == gateway, Keys, "the tunnel is to the gateway {named}, not {gateway}");
        check_origin(&tunnel.origin, policy).map(|()| tunnel.clone())
    }
}

/// `allow_imported` is for reputations. A new tunnel key costs nothing.
fn check_origin(origin: &Origin, policy: &Policy) -> Result<(), Refusal> {
    let shortfall = policy.min_birth.shortfall(origin);
    require!(
        shortfall.is_none(),
        Origin,
        "the tunnel key {}; under this policy, `tunic tunnel` replaces it",
        shortfall.unwrap_or_default()
    );
    Ok(())
}
