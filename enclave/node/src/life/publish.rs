//! Commits keys, and only then shows them: in evidence, in the status file and in the log.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tunic_attest::{Claims, Evidence, NodeEvidence, Origin, Statement};
use tunic_protocol::mailbox::Status;
use tunic_protocol::{Files, Secret, Stage, layout, self_check};

use super::Node;
use super::issue::{Issue, may_retry};
use crate::{Keys, Program, Record, Severity, files, tunnel};

/// Seconds between commits that no new claim prompts. They erase the keys that the program has expired.
const COMMIT_INTERVAL: u64 = 10 * 60;

#[derive(Default)]
pub(super) struct Publication {
    evidence: Option<Arc<Evidence>>,
    /// The claims for which evidence was last asked.
    asked: Option<Claims>,
    renewal: Option<Issue>,
    /// When that last failed.
    failed_at: Option<u64>,
    committed_at: u64,
}

impl<P: Program> Node<P> {
    /// The node's evidence. If a claim has changed, this asks for a new quote and does not wait:
    /// the old evidence stands in, and while the platform fails, for as long as it names the keys
    /// in use. Without any, the node runs on as it would outside an enclave.
    pub fn evidence(&mut self, now: u64) -> Option<&Arc<Evidence>> {
        // A program may ask while it loads its keys, even with the network off.
        self.in_force.as_ref()?;
        let claims = self.claims(self.statement().ok()?).ok()?;
        if let Err(error) = self.renew_evidence(&claims, now) {
            self.warn(&error.context("there is no new evidence for now"));
            self.publication.failed_at = Some(now);
            let keys = |claims: &Claims| claims.statement.node().map(NodeEvidence::keys);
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
            publication.evidence = Some(renewal.finish()?.into());
            publication.failed_at = None;
        }
        let is_new = publication.asked.as_ref() != Some(claims);
        let is_due = publication.failed_at.is_some() && may_retry(publication.failed_at, now);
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

    /// The node's verdict on its own evidence as Prometheus text, once it has a policy.
    pub fn self_check(&self, now: u64) -> Option<String> {
        let measurement = self.vault.platform.report().ok()?.measurement;
        let evidence = self.publication.evidence.as_deref();
        Some(self_check(self.verifier.as_deref()?, P::NAME, &measurement, evidence, now))
    }

    pub(super) fn issue_evidence(&self) -> Result<Issue> {
        self.issue(self.statement()?, None, layout::EVIDENCE)
    }

    fn statement(&self) -> Result<Statement> {
        Ok(Statement::Node(NodeEvidence {
            passphrase: self.vault.record().passphrase.filter(|_| !self.is_to_run()),
            tunnel: self.tunnel.clone(),
            ..self.program.evidence(&self.vault, self.is_to_run())?
        }))
    }

    /// Commits the keys that the program has loaded, and lets the node run. `origin` counts for a node
    /// that had no identity.
    pub(super) fn activate(&mut self, origin: Option<Origin>) -> Result<()> {
        let (mut record, keys) = self.current_state()?;
        if record.stage == Stage::Unborn {
            // An imported parcel is now spent.
            record.receive_seed = Secret::random::<32>();
        }
        record.stage = Stage::Active;
        record.origin = record.origin.take().or(origin);
        self.vault.commit(record, keys)
    }

    /// Commits the program's keys if they have changed.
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

    /// The record and the lasting keys, with what the program has now.
    fn current_state(&mut self) -> Result<(Record<P::Confined>, Files)> {
        let Keys { identity, lasting, confined } = self.program.keys(&self.vault)?;
        let mut record = self.vault.record().clone();
        ensure!(
            record.stage == Stage::Unborn || identity.continues(&record.identity),
            "{}'s keys are not the identity in the sealed record",
            P::NAME
        );
        (record.identity, record.confined) = (identity, confined);
        Ok((record, lasting))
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
            tunnel: self.tunnel.clone(),
            tunnel_key_is_stale: tunnel::Key::is_stale_in(&self.vault)?,
            stranded_keys: self.program.stranded_keys(),
        };
        files::replace_json(&self.vault.folder.join(layout::STATUS), &status)
    }

    pub(super) fn log_identity(&self) {
        let record = self.vault.record();
        let name = record.identity.name().map(|name| format!(" as {name}")).unwrap_or_default();
        let (role, kind) = (record.setup.role, self.vault.kind);
        self.program
            .log(Severity::Notice, &format!("Running in the {role} role{name}, on {kind}."));
    }
}
