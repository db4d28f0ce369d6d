//! `verify --evidence`, and the report on a single node.

use std::fmt;

use serde::Serialize;
use tunic_attest::{Attested, Check, Claims, CpuId, DangerouslyUnbound, Evidence, Measurement};
use tunic_attest::{NodeEvidence, Offer, Origin, Passphrase, Refusal, Role, Statement, TcbStatus};
use tunic_attest::{PolicyRoot, RelayKeys, require};

use super::inbound::{self, Inbound};
use super::report::{Basis, Verdict, field, tcb};
use super::{Question, relay};
use crate::tor::show_fingerprint;

const ANY_ROLE: &[Role] =
    &[Role::Relay, Role::Bridge, Role::Authority, Role::Onion, Role::Client, Role::Web, Role::Tls];

/// Checks the evidence item in a file. That shows which keys an enclave holds, and nothing about
/// who sent the file.
pub fn check_evidence(question: &Question, document: &[u8]) -> Result<Attested<()>, Refusal> {
    let attested = question.judge(&evidence_in(document)?, ANY_ROLE, DangerouslyUnbound)?;
    if let Some(wanted) = question.fingerprint {
        let quoted = relay_in(&attested.claims).map(|keys| keys.rsa_identity);
        require!(
            quoted == Some(wanted),
            Keys,
            "the evidence is not for {}",
            show_fingerprint(&wanted)
        );
    }
    Ok(attested)
}

fn relay_in(claims: &Claims) -> Option<RelayKeys> {
    claims.statement.node()?.relay
}

/// The program that goes with the role in a file's evidence.
pub(super) fn program_in(document: &[u8]) -> Option<&'static str> {
    Some(evidence_in(document).ok()?.dangerously_unverified_claims().role.program())
}

pub(super) fn evidence_in(document: &[u8]) -> Result<Evidence, Refusal> {
    Evidence::from_document(document)?
        .ok_or_else(|| Refusal::new(Check::NoEvidence, "it has no tunic-evidence item"))
}

/// What is known of a node that verified.
#[derive(Clone, Debug, Serialize)]
pub struct Facts {
    /// `born` or `imported`, as the policy counts it.
    pub origin: &'static str,
    /// The root whose policies it obeys.
    pub obeys: PolicyRoot,
    /// Its role.
    pub role: Role,
    /// Its build.
    pub measurement: Measurement,
    /// Its CPU.
    pub cpu: CpuId,
    /// That CPU's status.
    pub tcb_status: TcbStatus,
    /// The advisories behind the status.
    pub advisories: Vec<String>,
    /// Its keys have had another CPUSVN or model, which that status says nothing of.
    pub other_microcode: bool,
}

impl Facts {
    pub(super) fn of<S>(attested: &Attested<S>) -> Self {
        // The host names the model at a birth, so one that cannot be compared counts too.
        let quote = &attested.quote;
        let current = (&quote.processor.fmspc, &quote.cpu_svn);
        let other_microcode = match &attested.claims.origin {
            Origin::Born { cpu_svn, .. } => cpu_svn.iter().any(|earlier| earlier != current),
            Origin::Imported => false,
        };
        Self {
            origin: if attested.imported { "imported" } else { "born" },
            obeys: attested.claims.policy_root,
            role: attested.claims.role,
            measurement: quote.measurement,
            cpu: quote.processor.id,
            tcb_status: quote.tcb.status,
            advisories: quote.tcb.advisories.clone(),
            other_microcode,
        }
    }
}

#[derive(Serialize)]
pub(super) struct Report<'a> {
    #[serde(flatten)]
    verdict: Verdict,
    #[serde(flatten)]
    basis: Basis,
    #[serde(flatten)]
    facts: Option<Facts>,
    fingerprint: Option<String>,
    claims: Option<&'a Claims>,
    inbound: Option<Inbound>,
    /// The machine that a file names, whether or not it verifies.
    #[serde(skip_serializing_if = "Option::is_none")]
    claimed_cpu: Option<CpuId>,
}

impl<'a> Report<'a> {
    pub(super) fn new<S>(basis: Basis, result: &'a Result<Attested<S>, Refusal>) -> Self {
        let attested = result.as_ref().ok();
        let claims = attested.map(|attested| &attested.claims);
        let relay = claims.and_then(relay_in);
        let fingerprint = relay.map(|keys| show_fingerprint(&keys.rsa_identity));
        Self {
            verdict: Verdict::of(result),
            basis,
            facts: attested.map(Facts::of),
            fingerprint,
            claims,
            inbound: None,
            claimed_cpu: None,
        }
    }

    /// Adds the machine that the evidence in `document` names.
    pub(super) fn of_file(self, document: &[u8]) -> Self {
        let claimed_cpu = evidence_in(document).ok().and_then(|it| it.dangerously_unverified_cpu());
        Self { claimed_cpu, ..self }
    }

    /// Adds what a live relay has shown of its addresses.
    pub(super) fn at(self, seen: &relay::Seen) -> Self {
        let tunnel = self.claims.and_then(|claims| claims.statement.node()?.tunnel.as_ref());
        Self { inbound: tunnel.and_then(|tunnel| Inbound::of(tunnel, seen)), ..self }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}{}", self.basis, self.verdict)?;
        let Some((facts, claims)) = self.facts.as_ref().zip(self.claims) else {
            return self.claimed_cpu.iter().try_for_each(|cpu| field(f, "claims the CPU", cpu));
        };
        field(f, "program", &claims.program)?;
        field(f, "role", claims.role)?;
        field(f, "measurement", facts.measurement)?;
        field(f, "CPU", facts.cpu)?;
        field(f, "TCB status", tcb(facts.tcb_status, &facts.advisories))?;
        field(f, "obeys root", claims.policy_root)?;
        field(f, "holds policy", claims.policy_version)?;
        let anchored = claims.clock.map(|source| format!("the firmware's, anchored by {source}"));
        field(f, "clock", anchored.as_deref().unwrap_or("the host's"))?;
        field(f, "identity", facts.origin)?;
        if let Origin::Born { policy_version, cpu_svn } = &claims.origin {
            field(f, "born under", format!("policy {policy_version}"))?;
            for (fmspc, lowest) in cpu_svn {
                field(f, "has been on", format!("FMSPC {fmspc}, from CPUSVN {lowest}"))?;
            }
        }
        if facts.other_microcode {
            field(f, "caution", "the keys have been under older microcode or on another model")?;
        }
        match &claims.statement {
            Statement::Node(node) => self.show_node(f, node, facts),
            Statement::Offer(Offer { console_key, receiver, receive_key, .. }) => {
                console_key.iter().try_for_each(|key| field(f, "console key", key))?;
                receiver.iter().try_for_each(|key| field(f, "offer of identity", key))?;
                field(f, "receive key", receive_key)
            }
            Statement::Voucher { parcel_digest } => field(f, "parcel digest", parcel_digest),
            Statement::TunnelOffer { tunnel_offer } => {
                inbound::show_ends(f, "offers tunnel", tunnel_offer)
            }
        }
    }
}

impl Report<'_> {
    fn show_node(
        &self,
        f: &mut fmt::Formatter<'_>,
        node: &NodeEvidence,
        facts: &Facts,
    ) -> fmt::Result {
        if node.passphrase.is_some() {
            field(f, "keys", Passphrase::describe(node.passphrase))?;
        }
        if let Some(keys) = node.relay {
            field(f, "fingerprint", show_fingerprint(&keys.rsa_identity))?;
            field(f, "Ed25519 identity", keys.ed25519_identity)?;
            field(f, "signing key", keys.signing_key)?;
            field(f, "ntor key", keys.ntor_key)?;
            let mut holders = node.key_label.iter().flat_map(|label| &label.builds);
            holders.try_for_each(|build| field(f, "confined to", build))?;
            field(
                f,
                "private lookups",
                if node.pir && (node.key_label.is_some() || facts.origin == "born") {
                    "yes"
                } else {
                    "no"
                },
            )?;
        }
        if let Some(keys) = node.voting {
            field(f, "v3ident", show_fingerprint(&keys.identity))?;
            field(f, "vote-signing key", show_fingerprint(&keys.signing_key))?;
        }
        for address in &node.onion_addresses {
            field(f, "onion address", address)?;
        }
        node.tunnel.iter().try_for_each(|it| inbound::show(f, it, self.inbound.as_ref()))?;
        node.tls_key.iter().try_for_each(|key| field(f, "TLS key", key))?;
        node.link_key.iter().try_for_each(|key| field(f, "link key", key))
    }
}
