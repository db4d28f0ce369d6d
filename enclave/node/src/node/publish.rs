//! Commits keys, and only then shows them: in evidence, in the status file and in the log.

use anyhow::{Context, Result, ensure};
use tunic_attest::{Claims, Evidence, NodeEvidence, Origin, Role, Statement};

use super::Node;
use super::issue::{Issue, RETRY_INTERVAL};
use crate::files::{self, Secret};
use crate::mailbox::Status;
use crate::record::Record;
use crate::{Identity, Severity, Stage, Standing, keys, layout, transfer};

/// Seconds between commits that no new claim prompts. They erase the keys that tor has expired.
const COMMIT_INTERVAL: u64 = 10 * 60;

#[derive(Default)]
pub(super) struct Publication {
    evidence: Option<Evidence>,
    /// The claims for which evidence was last asked.
    asked: Option<Claims>,
    renewal: Option<Issue>,
    /// When that last failed.
    failed_at: Option<u64>,
    committed_at: u64,
}

impl Node {
    /// The node's evidence. If a claim has changed, this asks for a new quote and does not wait:
    /// the old evidence stands in, and while the platform fails, for as long as it names the keys
    /// in use. Without any, the node runs on as plain tor would.
    pub fn evidence(&mut self, now: u64) -> Option<&Evidence> {
        // An authority builds a descriptor while it loads its keys, even with the network off.
        self.in_force.as_ref()?;
        let claims = self.claims().ok()?;
        if let Err(error) = self.renew_evidence(&claims, now) {
            self.warn(&error.context("there is no new evidence for now"));
            self.publication.failed_at = Some(now);
            let keys =
                |it: &Claims| it.statement.node().map(|it| (it.relay, it.voting, it.tls_key));
            let evidence = &mut self.publication.evidence;
            evidence.take_if(|old| keys(old.dangerously_unverified_claims()) != keys(&claims));
        }
        self.publication.evidence.as_ref()
    }

    /// Whether new evidence is likely to come in a moment.
    pub fn awaits_quote(&self) -> bool {
        self.publication.renewal.is_some() && self.publication.failed_at.is_none()
    }

    fn renew_evidence(&mut self, claims: &Claims, now: u64) -> Result<()> {
        let publication = &mut self.publication;
        if let Some(renewal) = publication.renewal.take_if(|renewal| renewal.is_finished()) {
            publication.evidence = Some(renewal.finish()?);
            publication.failed_at = None;
        }
        let is_new = publication.asked.as_ref() != Some(claims);
        let is_due = publication.failed_at.is_some_and(|at| now.abs_diff(at) >= RETRY_INTERVAL);
        if publication.renewal.is_none() && (is_new || is_due) {
            publication.asked = Some(claims.clone());
            self.commit_keys()?;
            self.publication.renewal = Some(self.issue_evidence()?);
        } else if is_new {
            // An earlier quote is still under way, and the network may learn of these keys.
            self.commit_keys()?;
        }
        Ok(())
    }

    /// The node's verdict on its own evidence, once it has a policy.
    pub fn standing(&self, now: u64) -> Option<Standing> {
        let measurement = self.vault.platform.report().ok()?.measurement;
        let evidence = self.publication.evidence.as_ref();
        Some(Standing::of(
            self.verifier.as_deref()?,
            self.program.name(),
            &measurement,
            evidence,
            now,
        ))
    }

    pub(super) fn issue_evidence(&self) -> Result<Issue> {
        Issue::begin(&self.vault, self.claims()?, None, layout::EVIDENCE)
    }

    fn claims(&self) -> Result<Claims> {
        let (keys, record) = (self.program.keys(), self.vault.record());
        let is_anonymous = matches!(record.setup.role, Role::Bridge | Role::Onion | Role::Client);
        let label = self.confined.label().cloned();
        let node = NodeEvidence {
            relay: keys.relay,
            key_label: keys.relay.map(|_| label.context("the keys have no label")).transpose()?,
            voting: keys.voting,
            tls_key: self.program.tls_key(),
            pir: matches!(record.setup.role, Role::Relay | Role::Authority),
            link_key: is_anonymous.then(|| self.link_key.public()),
            // A running service shows its evidence to its guards, who must not learn its address.
            onion_addresses: match self.in_force {
                None => record.identity.onion_services.values().cloned().collect(),
                Some(_) => Vec::new(),
            },
            passphrase: record.passphrase.filter(|_| self.in_force.is_none()),
            tunnel: self.tunnel.clone(),
        };
        transfer::claims_of(&self.vault, self.policy_version(), Statement::Node(node))
    }

    /// Commits the keys that tor has loaded, and lets the node run. `origin` counts for a node
    /// that had no identity.
    pub(super) fn activate(&mut self, origin: Option<Origin>) -> Result<()> {
        let (mut record, keys) = self.current_state()?;
        if record.stage == Stage::Unborn {
            // An imported parcel is now spent.
            record.receive_seed = Secret::random(32)?;
        }
        record.stage = Stage::Active;
        record.origin = record.origin.take().or(origin);
        self.vault.commit(record, keys)
    }

    /// Commits tor's keys if they have changed.
    pub(super) fn commit_keys(&mut self) -> Result<()> {
        let (record, keys) = self.current_state()?;
        if &keys == self.vault.keys() && record.confined == self.vault.record().confined {
            return Ok(());
        }
        self.vault.commit(record, keys)
    }

    pub(super) fn commit_keys_if_due(&mut self, now: u64) {
        if now.abs_diff(self.publication.committed_at) >= COMMIT_INTERVAL {
            self.publication.committed_at = now;
            self.commit_keys().unwrap_or_else(|error| self.warn(&error));
        }
    }

    /// The record and the lasting keys, with what tor has now.
    fn current_state(&mut self) -> Result<(Record, files::Files)> {
        let keys = keys::collect(&self.vault.folder.join(layout::WORK))?;
        let identity = Identity::of(&self.program, &keys);
        ensure!(
            self.stage() == Stage::Unborn || identity.continues(&self.vault.record().identity),
            "tor's keys are not the identity in the sealed record"
        );
        // The web server's identity is the key in its memory, which says nothing of the file.
        ensure!(
            self.stage() == Stage::Unborn
                || keys.get(keys::TLS_KEY) == self.vault.keys().get(keys::TLS_KEY),
            "the working copy of the TLS key is not the sealed one; restart the node"
        );
        self.confined.observe(keys::short_term(&keys));
        let mut record = self.vault.record().clone();
        (record.identity, record.confined) = (identity, self.confined.clone());
        Ok((record, keys::lasting(&keys)))
    }

    pub(super) fn write_status(&self) -> Result<()> {
        let record = self.vault.record();
        let status = Status {
            platform: self.vault.kind,
            measurement: self.vault.platform.report()?.measurement,
            setup: record.setup,
            stage: record.stage,
            origin: record.origin.clone(),
            identity: record.identity.clone(),
            policy_version: self.policy_version(),
            has_passphrase: record.passphrase.is_some(),
            knows_tunnels: true,
            tunnel: self.tunnel.clone(),
            tunnel_key_is_stale: crate::tunnel::Key::is_stale_in(&self.vault)?,
        };
        files::replace(&self.vault.folder.join(layout::STATUS), &serde_json::to_vec(&status)?)
    }

    pub(super) fn log_identity(&self) {
        let record = self.vault.record();
        let mut line = format!("Running in the {} role", record.setup.role);
        if let Some(relay) = record.identity.relay {
            line += &format!(" as {}", relay.fingerprint.to_string().to_uppercase());
        }
        self.program.log(Severity::Notice, &format!("{line}, on {}.", self.vault.kind));
    }
}
