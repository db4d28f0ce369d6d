//! What one node's folder and MetricsPort say of it.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openssl::sha::sha1;
use serde::{Deserialize, Serialize};
use tunic_attest::{Collateral, Evidence, Role, SignedPolicy, Verifier};
use tunic_protocol::mailbox::Status;
use tunic_protocol::{Stage, layout};
use tunic_torrc::staged;
use tunic_web_settings::paths;

use super::alerts::Problem;
use super::host::{Place, contents, open_regular};
use super::metrics::Metrics;
use super::report::Row;
use crate::node::folder::{COLLATERAL, MAX_TEXT_LEN};
use crate::node::health::{ANSWERS, BACK_END_UP, CAN_RESTART, HEALTH, MAX_AGE};
use crate::torrc::StagedText;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Up,
    /// It should run, and does not, or does not answer.
    Down,
    /// It is dormant, and nothing is set to start it.
    Standby,
}

pub struct Node {
    pub name: String,
    state: State,
    /// Why it is down.
    pub fault: String,
    /// `None` if the folder is lost or damaged.
    status: Option<Status>,
    /// The MetricsPort's. If that is silent, the node's verdict on itself as its files give it.
    metrics: Metrics,
    restarts: Option<u64>,
    transport_runs: Option<bool>,
    wants_standby: bool,
    /// Its state does not open here, or the policy does not count this machine.
    is_stranded: bool,
    torrc: StagedText,
}

impl Node {
    /// Fails only if we may not look. Whatever is wrong with the node is part of the result.
    pub fn observe(place: &Place, now: u64) -> Result<Self> {
        place.require_access()?;
        let status = serde_json::from_slice::<Status>(&contents(place.open(layout::STATUS))).ok();
        let torrc = StagedText::parse(&contents(place.open(staged::TORRC)));

        let stage = status.as_ref().map(|status| status.stage);
        let is_standby = stage.is_some_and(|stage| stage != Stage::Active) && !place.is_enabled();
        let (state, fault, said) = match is_standby {
            true => (State::Standby, String::new(), None),
            false => match ask(place, stage, &torrc) {
                Ok(said) => (State::Up, String::new(), said),
                Err(error) => (State::Down, format!("{error:#}"), None),
            },
        };
        // A web server has no MetricsPort, and leaves its few metrics in a file.
        let left = || String::from_utf8_lossy(&contents(place.open(paths::METRICS))).into();
        let mut metrics = Metrics::parse(&said.unwrap_or_else(left));
        if state == State::Up {
            for name in [BACK_END_UP, CAN_RESTART] {
                metrics.extend(&Metrics::parse_only(name, &health(place)), |_| {});
            }
        }
        if metrics.sum("tunic_attested").is_none() {
            let verdict = status.as_ref().and_then(|status| self_check(place, status, now));
            let text = verdict.unwrap_or_default();
            metrics.extend(&Metrics::parse(&text), |_| {});
        }
        super::folder::observe(place, &mut metrics);
        if state != State::Standby {
            super::machine::observe(place, &mut metrics);
        }
        let is_client = status.as_ref().is_some_and(|status| status.setup.role == Role::Client);
        let wants_standby = !is_standby && !is_client && place.wants_standby();
        let (name, restarts) = (place.name.clone(), place.restarts());
        let transport_runs = place.transport_runs();
        Ok(Self {
            name,
            state,
            fault,
            status,
            metrics,
            restarts,
            transport_runs,
            wants_standby,
            is_stranded: place.is_sealed_elsewhere() || super::machine::is_shut_out(place),
            torrc,
        })
    }

    /// Names the identity, the same on a node and on its standby. A bridge's fingerprint and an
    /// onion address are secrets, so they are hashed, as Tor Metrics hashes the former.
    fn identity(&self) -> Option<String> {
        let Status { identity, setup, .. } = self.status.as_ref()?;
        let hash = |bytes: &[u8]| hex::encode_upper(sha1(bytes));
        let addresses: String = identity.onion_services.values().map(String::as_str).collect();
        if let Some(digest) = identity.tls_key {
            return Some(hex::encode_upper(digest.0));
        }
        match identity.relay {
            Some(relay) if setup.role == Role::Bridge => Some(hash(&relay.fingerprint.0)),
            Some(relay) => Some(hex::encode_upper(relay.fingerprint.0)),
            None => (!addresses.is_empty()).then(|| hash(addresses.as_bytes())),
        }
    }

    /// The flags that the consensus gives it.
    pub fn flags(&self) -> impl Iterator<Item = &str> {
        let all = ["tor_relay_flag", "tunic_relay_flag"].map(|name| self.metrics.by(name, "type"));
        all.into_iter().flatten().filter(|(_, value)| *value == 1).map(|(flag, _)| flag)
    }

    /// It has spent its quota, or waits for its time to spend it.
    pub fn hibernates(&self) -> bool {
        self.metrics.sum("tunic_hibernating") == Some(1)
    }

    /// The standby could be promoted under today's policy.
    fn is_ready_standby(&self) -> bool {
        let is_accepted = self.metrics.sum("tunic_measurement_accepted") == Some(1);
        self.state == State::Standby
            && self.identity().is_some()
            && is_accepted
            && !self.is_stranded
    }

    pub fn row(&self, problems: Vec<Problem>) -> Row {
        let (status, metrics) = (self.status.as_ref(), &self.metrics);
        // A standby's evidence, if it has any, dates from its last run.
        let own =
            |text: Option<&str>| text.filter(|_| self.state != State::Standby).map(Into::into);
        Row {
            name: self.name.clone(),
            state: self.state,
            role: status.map(|status| status.setup.role),
            platform: status.map(|status| status.platform),
            simulated: status.is_some_and(|status| status.platform.warning().is_some()),
            identity: self.identity(),
            nickname: self.torrc.value("Nickname").into(),
            measurement: status.map(|status| status.measurement),
            attestation: own(metrics.info("tunic_attestation_info", "verdict")),
            tcb_status: own(metrics.info("tunic_tcb_info", "status")),
            policy_version: metrics.sum("tunic_policy_version"),
            policy_expires: metrics.sum("tunic_policy_expiry_timestamp_seconds"),
            collateral_expires: metrics.sum("tunic_collateral_expiry_timestamp_seconds"),
            bootstrapped: metrics.sum("tunic_bootstrapped") == Some(1),
            hibernating: self.hibernates(),
            heap_bytes: metrics.sum("tunic_enclave_heap_bytes"),
            enclave_bytes: metrics.sum("tunic_enclave_size_bytes"),
            flags: self.flags().map(Into::into).collect(),
            restarts: self.restarts,
            wants_standby: self.wants_standby,
            ready_standby: self.is_ready_standby(),
            problems,
        }
    }

    /// Adds all that is known of the node to the host's metrics.
    pub fn export(&self, out: &mut Metrics) {
        let (status, identity) = (self.status.as_ref(), self.identity().unwrap_or_default());
        let text = |of: fn(&Status) -> String| status.map(of).unwrap_or_default();
        let measurement = text(|status| status.measurement.to_string());
        let node = ("node", self.name.as_str());
        let (identity, measurement) = (("identity", &*identity), ("measurement", &*measurement));
        if self.state == State::Standby {
            let help = "Whether this dormant node could be promoted under the host's policy";
            let labels = [node, identity, measurement];
            return out.gauge("tunic_standby_ready", help, &labels, self.is_ready_standby());
        }

        let labels = [
            node,
            identity,
            measurement,
            ("role", &text(|status| status.setup.role.to_string())),
            ("platform", &text(|status| status.platform.to_string())),
            ("nickname", self.torrc.value("Nickname")),
            ("contact", self.torrc.value("ContactInfo")),
        ];
        out.gauge("tunic_node_info", "A node that should be running", &labels, true);
        let help = "Whether the enclave runs, and answers as a web server or on its MetricsPort";
        out.gauge("tunic_node_up", help, &[node], self.state == State::Up);
        let help = "Whether another host should keep a standby of this identity";
        out.gauge("tunic_standby_wanted", help, &[node, identity], self.wants_standby);
        if let Some(restarts) = self.restarts {
            out.counter("tunic_node_restarts_total", "Restarts by systemd", &[node], restarts);
        }
        if let Some(runs) = self.transport_runs {
            out.gauge("tunic_node_transport_up", "Whether the bridge's obfs4 runs", &[node], runs);
        }
        out.extend(&self.metrics, |labels| {
            labels.insert("node".into(), self.name.clone());
            if let Some(onion) = labels.get_mut("onion") {
                let mut services = status.iter().flat_map(|it| &it.identity.onion_services);
                let service = services.find(|(_, address)| address.starts_with(onion.as_str()));
                *onion = service.map_or("unknown", |(name, _)| name).into();
            }
        });
    }
}

/// The text on the running node's MetricsPort, if it has one. The error says why it is down.
fn ask(place: &Place, stage: Option<Stage>, torrc: &StagedText) -> Result<Option<String>> {
    let stage = stage.with_context(|| format!("{} holds no node", place.folder.display()))?;
    ensure!(stage == Stage::Active, "its unit is enabled, but the node is dormant");
    ensure!(
        !place.is_sealed_elsewhere(),
        "its keys are sealed to another machine, or firmware work has replaced this one's; restore it"
    );
    ensure!(place.is_running(), "it is not running");
    let checked_at = place.open(HEALTH).and_then(|file| file.metadata().ok()?.modified().ok());
    let is_stale = checked_at.is_some_and(|at| at.elapsed().is_ok_and(|age| age > MAX_AGE));
    ensure!(!is_stale, "it runs, but its `tunic run` has stopped checking it");
    let answers = Metrics::parse(&health(place)).sum(ANSWERS);
    ensure!(answers != Some(0), "it runs, but does not answer; its log says more");
    let answer = torrc.metrics_port().map(|address| {
        let hint = "does a MetricsPortPolicy accept this host?";
        scrape(address).with_context(|| {
            format!("it runs, but its MetricsPort {address} does not answer ({hint})")
        })
    });
    answer.transpose()
}

/// What `tunic run` has found of a web or onion node.
fn health(place: &Place) -> String {
    String::from_utf8_lossy(&contents(place.open(HEALTH))).into()
}

fn scrape(address: SocketAddr) -> Result<String> {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
    let agent = config.timeout_global(Some(TIMEOUT)).build().new_agent();
    let mut response = agent.get(format!("http://{address}/metrics")).call()?;
    Ok(response.body_mut().with_config().limit(MAX_TEXT_LEN as u64).read_to_string()?)
}

/// What the enclave would say of itself, given the files beside it.
fn self_check(place: &Place, status: &Status, now: u64) -> Option<String> {
    // These two are signed and public, and the host's own have other owners.
    let policy = contents(open_regular(&place.policy()));
    let collateral = Collateral::parse(&contents(open_regular(&place.folder.join(COLLATERAL))));
    let policy = SignedPolicy::verify(&policy, &status.setup.root).ok()?;
    let evidence = Evidence::from_document(&contents(place.open(layout::EVIDENCE))).ok().flatten();
    let verifier = Verifier::new(policy, collateral.unwrap_or_default());
    Some(tunic_protocol::self_check(
        &verifier,
        status.setup.role.program(),
        &status.measurement,
        evidence.as_ref(),
        now,
    ))
}
