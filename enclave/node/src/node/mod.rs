//! The node: it opens the state, answers the host, and keeps its evidence current.

mod confine;
mod console;
mod issue;
mod orders;
mod publish;
mod saving;
mod timekeeping;
mod tunnel;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tunic_attest::{
    Collateral, LinkKey, Measurement, Origin, PlatformError, SignedPolicy, Verifier,
};

use crate::confined::Confined;
use crate::files;
use crate::mailbox::{NeedsRestart, Order, Request, Response};
use crate::platform::PlatformKind;
use crate::program::{Unavailable, Valid};
use crate::vault::Vault;
use crate::{Program, Severity, Stage, clock, layout, quoting};

/// How long a start waits for quotes, so that a node seldom serves without evidence.
const START_PATIENCE: Duration = Duration::from_secs(3);

/// What tor should do next. The numbers are those of the C side.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Go on.
    Continue,
    /// Go on with new options or keys.
    Reloaded,
    /// Drain and exit.
    Done,
    /// Exit at once. The cause is logged.
    Failed,
}

/// Why tor is starting.
enum Errand {
    Run,
    /// Only to load or make keys, which come from `origin` if they are a new identity.
    LoadKeys {
        origin: Option<Origin>,
    },
}

/// One node, from the start of its enclave to the end.
pub struct Node {
    program: Program,
    vault: Vault,
    /// The short-term keys as tor has them. The record's follow with each commit.
    confined: Confined,
    /// This build, once tor has been given those. That settles its options for good.
    confined_to: Option<Measurement>,
    collateral: Collateral,
    /// The policy in the record, with the collateral.
    verifier: Option<Arc<Verifier>>,
    /// The settings, once the node runs.
    in_force: Option<Valid>,
    /// The response that is due when the program has done as [`Next::Reloaded`] asks.
    awaits_reload: Option<Result<()>>,
    errand: Option<Errand>,
    request_id: String,
    /// An offer or a parcel that awaits its quote, and the request that asked for it.
    deferred: Option<(Option<String>, issue::Issue)>,
    /// Signs TLS sessions for a node that has no identity on its links.
    link_key: LinkKey,
    publication: publish::Publication,
    save_failed_at: Option<u64>,
    logged_of_clock: timekeeping::Logged,
    /// The tunnel that this process has joined.
    tunnel: Option<tunic_attest::Tunnel>,
    unoffered: Option<tunnel::Unoffered>,
}

impl Node {
    /// Opens the node in `folder` and takes up the host's request. After [`Next::Continue`], tor
    /// loads its keys and calls [`Self::started`].
    pub fn open(
        folder: &Path,
        kind: PlatformKind,
        program: Program,
        now: u64,
    ) -> (Option<Self>, Next) {
        if let Some(warning) = kind.warning() {
            program.log(Severity::Notice, warning);
        }
        let request = read_request(folder).map(Option::unwrap_or_default);
        let id = request.as_ref().map(|request| request.id.clone()).unwrap_or_default();
        let opened = request
            .and_then(|request| Ok((open_vault(folder, kind, &request, &program)?, request)));
        let (vault, request) = match opened {
            Ok(opened) => opened,
            Err(error) => return (None, respond(folder, &program, &id, Err(error), Next::Failed)),
        };

        let mut node = Self {
            program,
            confined: vault.record().confined.clone(),
            confined_to: None,
            vault,
            collateral: Collateral::default(),
            verifier: None,
            in_force: None,
            awaits_reload: None,
            errand: None,
            request_id: id,
            deferred: None,
            link_key: LinkKey::generate(),
            publication: publish::Publication::default(),
            save_failed_at: None,
            logged_of_clock: timekeeping::Logged::default(),
            tunnel: None,
            unoffered: None,
        };
        let next = match node.obey_at_start(request.order, now) {
            Ok(Some(errand)) => {
                node.errand = Some(errand);
                Next::Continue
            }
            result => node.respond(result.map(|_| Next::Done), Next::Failed),
        };
        (Some(node), next)
    }

    /// Commits the keys that tor has loaded or made. Only then is an identity shown.
    pub fn started(&mut self, now: u64) -> Next {
        let result = match self.errand.take() {
            Some(Errand::LoadKeys { origin }) => self
                .activate(origin)
                .and_then(|()| self.issue_evidence()?.finish())
                .map(|_| Next::Done),
            _ => self.maintain_onion_keys(now).and_then(|()| self.commit_keys()).map(|()| {
                self.offer_tunnel_if_due(now);
                quoting::wait(START_PATIENCE, || {
                    self.evidence(now);
                    self.finish_deferred();
                    (!self.awaits_quote() && self.deferred.is_none()).then_some(())
                });
                Next::Continue
            }),
        };
        let result = result.and_then(|next| self.program.certify().map(|()| next));
        if result.is_ok() {
            self.announce();
        }
        let next = self.respond(result, Next::Failed);
        // Last, so that whoever reads this line finds the status of this run.
        if next == Next::Continue {
            self.log_identity();
        }
        next
    }

    /// Answers the host's request, if there is a new one.
    pub fn poll(&mut self, now: u64) -> Next {
        let next = self.answer(now);
        // Before tor publishes anything under a new policy.
        self.maintain_onion_keys(now).unwrap_or_else(|error| self.warn(&error));
        next
    }

    fn answer(&mut self, now: u64) -> Next {
        if let Some(result) = self.awaits_reload.take() {
            self.respond(result.map(|()| Next::Continue), Next::Continue);
        }
        self.save_data_if_due(now);
        self.commit_keys_if_due(now);
        self.report_on_clock(now);
        self.finish_deferred();
        self.offer_tunnel_if_due(now);
        // A request that cannot be read has no id to answer to.
        let request = read_request(&self.vault.folder).ok().flatten();
        let Some(request) = request.filter(|request| request.id != self.request_id) else {
            return Next::Continue;
        };
        if request.order.needs_quote() && self.deferred.is_some() {
            return Next::Continue;
        }
        self.request_id = request.id.clone();
        let now = clock::fresh().unwrap_or(now);
        if request.order.needs_quote() {
            match self.issue_for(request.order, now) {
                Ok(issue) => self.deferred = Some((Some(request.id), issue)),
                Err(error) => return self.respond(Err(error), Next::Continue),
            }
            return Next::Continue;
        }
        let (result, next) = match request.order {
            Order::Reload if request.trust_only => self.take_trust(now),
            order => match self.obey_while_running(order, now) {
                Ok(next) => (Ok(()), next),
                Err(error) => (Err(error), Next::Continue),
            },
        };
        if next == Next::Reloaded {
            self.awaits_reload = Some(result);
            return next;
        }
        self.respond(result.map(|()| next), Next::Continue)
    }

    fn finish_deferred(&mut self) {
        let Some((id, issue)) = self.deferred.take_if(|(_, issue)| issue.is_finished()) else {
            return;
        };
        match (id, issue.finish()) {
            (Some(id), result) if id == self.request_id => {
                self.respond(result.map(|_| Next::Continue), Next::Continue);
            }
            (None, result) => self.note_tunnel_offer(result.map(drop)),
            // Whoever asked has given up, and a response would replace another's.
            _ => {}
        }
    }

    /// Notes that tor has closed its files.
    pub fn close(mut self) {
        if let Some(errand) = &self.errand {
            let name = self.program.name();
            let error = match errand {
                Errand::Run => Unavailable(name, "its warnings say why".into()).into(),
                Errand::LoadKeys { .. } => {
                    anyhow!("{name} cannot load the keys; its warnings say why")
                }
            };
            self.respond(Err(error), Next::Failed);
        }
        self.save_data();
        files::remove(&self.vault.folder.join(layout::WORK));
    }

    /// Whether the program is to use the network, and not only to load its keys.
    pub fn is_to_run(&self) -> bool {
        self.in_force.is_some()
    }

    /// Whom the node trusts.
    pub fn verifier(&self) -> Option<&Arc<Verifier>> {
        self.verifier.as_ref()
    }

    /// Signs a TLS session's exporter value with the key in the node's evidence.
    pub fn sign_link(&self, exporter: &[u8; 32]) -> [u8; 64] {
        self.link_key.sign(exporter)
    }

    fn policy(&self) -> Option<&SignedPolicy> {
        self.verifier.as_deref().map(Verifier::policy)
    }

    fn policy_version(&self) -> u64 {
        self.policy().map_or(0, |signed| signed.policy().version)
    }

    fn trust(&mut self, policy: SignedPolicy) {
        self.verifier = Some(Arc::new(Verifier::new(policy, self.collateral.clone())));
    }

    fn stage(&self) -> Stage {
        self.vault.record().stage
    }

    fn warn(&self, error: &anyhow::Error) {
        log_lines(&self.program, Severity::Warn, error);
    }

    fn respond(&self, result: Result<Next>, otherwise: Next) -> Next {
        // A node that is to stop does so on a full disk too.
        let otherwise = if matches!(result, Ok(Next::Done)) { Next::Done } else { otherwise };
        let status = self.write_status();
        let result = result.and_then(|next| status.map(|()| next));
        respond(&self.vault.folder, &self.program, &self.request_id, result, otherwise)
    }
}

fn read_request(folder: &Path) -> Result<Option<Request>> {
    let json = files::read(&folder.join(layout::REQUEST), files::SMALL)?;
    json.map(|json| serde_json::from_slice(&json).context("the request is malformed")).transpose()
}

/// Opens the state, and makes an empty folder for the copy of the keys.
fn open_vault(
    folder: &Path,
    kind: PlatformKind,
    request: &Request,
    program: &Program,
) -> Result<Vault> {
    request.setup.map_or(Ok(()), |setup| program.require_serves(setup.role))?;
    let platform = kind.open(folder, program.name())?;
    let (vault, notices) = Vault::open(folder, kind, platform, request.setup)?;
    program.require_serves(vault.record().setup.role)?;
    notices.iter().for_each(|notice| program.log(Severity::Notice, notice));

    let work = folder.join(layout::WORK);
    files::remove(&work);
    files::make_folder(&work.join("keys"))?;
    files::make_folder(&work.join("onion"))?;
    Ok(vault)
}

/// Tells the host how the request `id` ended. Returns the result's step, or else `otherwise`.
fn respond(
    folder: &Path,
    program: &Program,
    id: &str,
    result: Result<Next>,
    otherwise: Next,
) -> Next {
    let error = result.as_ref().err().map(|error| {
        let severity = if otherwise == Next::Failed { Severity::Error } else { Severity::Warn };
        log_lines(program, severity, error);
        format!("{error:#}")
    });
    let may_pass = result.as_ref().is_err_and(|error| {
        clock::is_outage(error)
            || error.is::<files::Unwritable>()
            || error.is::<Unavailable>()
            || matches!(error.downcast_ref(), Some(PlatformError::NoQuote(_)))
    });
    let needs_restart = result.as_ref().is_err_and(|error| error.is::<NeedsRestart>());
    let written = serde_json::to_vec(&Response { id: id.into(), error, may_pass, needs_restart })
        .map_err(anyhow::Error::from)
        .and_then(|json| files::replace(&folder.join(layout::RESPONSE), &json));
    if let Err(error) = written {
        log_lines(program, Severity::Warn, &error);
    }
    result.unwrap_or(otherwise)
}

fn log_lines(program: &Program, severity: Severity, error: &anyhow::Error) {
    format!("{error:#}").lines().for_each(|line| program.log(severity, line));
}

#[cfg(test)]
mod tests;
