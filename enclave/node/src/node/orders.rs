//! What each of the host's orders does.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tunic_attest::{Evidence, Origin, Role, SignedPolicy};

use super::issue::Issue;
use super::{Errand, Next, Node};
use crate::mailbox::{NeedsRestart, Order};
use crate::parcel::Parcel;
use crate::program::{Settings, Unavailable, Valid};
use crate::record::Record;
use crate::transfer::{self, Given, Taken};
use crate::{Severity, Stage, clock, files, inputs, keys, layout};

const NO_POLICY: &str = "this node has no policy; put one under its root in policy.json";
const NOT_RUNNING: &str = "this node is not running; `tunic run` reads its files as it starts";

impl Node {
    /// Obeys the order with which the enclave starts. Returns why tor must start, if it must.
    pub(super) fn obey_at_start(&mut self, order: Order, now: u64) -> Result<Option<Errand>> {
        if let Some(held) = &self.vault.record().policy {
            self.trust(SignedPolicy::verify(held, &self.vault.record().setup.root)?);
        }
        self.place_keys(&self.vault.keys().clone())?;
        if let Err(error) = self.load_collateral() {
            // Without any, a client looks onion services up in plain.
            ensure!(order != Order::Run || self.vault.record().setup.role != Role::Client, error);
            self.warn(&error);
        }
        if matches!(order, Order::Retire | Order::Stop) {
            // A node can retire without its firmware, so these judge nothing by the time.
            return self.obey_at_any_time(order).map(|_| None);
        }
        self.follow_clock(self.newest_policy().as_ref())?;
        let now = clock::fresh().unwrap_or(now);
        if order == Order::Run {
            return self.begin_run(now).map(|()| Some(Errand::Run));
        }

        // A node never goes back to an earlier policy, so it takes none that it could not run under.
        let runnable = |offered: Option<SignedPolicy>| match (&offered, self.program.tor()) {
            (Some(policy), Some(tor)) => {
                inputs::judged(&self.vault, tor, policy, b"").map(|_| offered)
            }
            _ => Ok(offered),
        };
        match inputs::new_policy(&self.vault, self.policy(), now).and_then(runnable) {
            Ok(offered) => offered.map_or(Ok(()), |policy| self.adopt(policy))?,
            Err(error) if self.policy().is_some() => self.warn(&error),
            Err(error) => return Err(error),
        }
        self.follow_clock(self.policy())?;
        let now = clock::fresh().unwrap_or(now);
        match order {
            Order::Passphrase => self.unlock().and_then(|()| self.set_passphrase()).map(|()| None),
            Order::Init { onion_services, passphrase } if self.stage() != Stage::Dormant => {
                self.unlock()?;
                if passphrase && self.vault.record().passphrase.is_none() {
                    self.set_passphrase()?;
                }
                let origin = self.vault.birth(self.policy_version())?;
                self.load_keys(&onion_services, Some(origin), now).map(Some)
            }
            Order::Promote => {
                ensure!(self.stage() != Stage::Unborn, "this node has taken over no identity");
                let measurement = self.vault.platform.report()?.measurement;
                let policy = self.policy().context(NO_POLICY)?.policy();
                policy.accepts(self.program.name(), &measurement, now)?;
                self.unlock()?;
                self.load_keys(&[], None, now).map(Some)
            }
            Order::Take => match self.take(now)? {
                Taken::Committed => Ok(None),
                Taken::Identity(imported) => {
                    self.place_keys(&imported)?;
                    let services = imported.keys().filter_map(|name| keys::onion_file(name));
                    let services = services.filter(|(_, file)| *file == keys::ONION_SECRET_KEY);
                    let services: Vec<_> = services.map(|(name, _)| name.to_string()).collect();
                    self.load_keys(&services, Some(Origin::Imported), now).map(Some)
                }
            },
            order if order.needs_quote() => self.issue_for(order, now)?.finish().map(|_| None),
            order => self.obey_at_any_time(order).map(|_| None),
        }
    }

    /// Obeys an order that comes while tor runs.
    pub(super) fn obey_while_running(&mut self, order: Order, now: u64) -> Result<Next> {
        match order {
            Order::Reload => self.take_settings(now).map(|()| Next::Reloaded),
            // An active node takes family keys only, which tor loads as it reloads.
            Order::Take => self.take(now).map(|_| Next::Reloaded),
            Order::Run => bail!("this node is running already"),
            order => self.obey_at_any_time(order),
        }
    }

    /// Obeys an order that [needs a quote](Order::needs_quote), up to where that is asked for.
    pub(super) fn issue_for(&mut self, order: Order, now: u64) -> Result<Issue> {
        match order {
            Order::Tunnel { gateway, addresses } => self.offer_tunnel(gateway, addresses),
            Order::Give => {
                let offer = files::read(&self.vault.folder.join(layout::OFFER_IN), files::SMALL)?;
                let offer = Evidence::from_document(&offer.unwrap_or_default())?;
                let offer = offer.context("this is not an offer")?;
                let verifier = self.verifier.as_deref().context(NO_POLICY)?;
                // A host that has held the enclave since the last reading gains nothing by it.
                let now = clock::fresh().unwrap_or(now);
                let Given { parcel, claims, keys_withheld } =
                    transfer::give(&self.vault, &offer, verifier, now)?;
                if keys_withheld > 0 {
                    let message = format!(
                        "{keys_withheld} of its onion keys may not go to that build or machine. The \
                         successor fails the handshakes of clients that still use them."
                    );
                    self.program.log(Severity::Notice, &message);
                }
                Issue::begin(&self.vault, claims, Some(parcel), layout::PARCEL_OUT)
            }
            _ => {
                let claims = transfer::offer(&self.vault, self.policy().map(SignedPolicy::policy))?;
                Issue::begin(&self.vault, claims, None, layout::OFFER_OUT)
            }
        }
    }

    fn obey_at_any_time(&mut self, order: Order) -> Result<Next> {
        match order {
            Order::Retire => {
                ensure!(self.stage() != Stage::Unborn, "this node has no identity to retire");
                self.vault.update(|record| record.stage = Stage::Dormant)?;
                Ok(Next::Done)
            }
            Order::Stop => Ok(Next::Done),
            Order::Passphrase => bail!("stop the node before you change its passphrase"),
            Order::Init { onion_services, passphrase } => {
                let Record { identity, passphrase: lock, stage, .. } = self.vault.record();
                let has_keys = |service| identity.onion_services.contains_key(service);
                let first = if *stage == Stage::Dormant { "promote" } else { "stop" };
                ensure!(
                    onion_services.iter().all(has_keys) && (!passphrase || lock.is_some()),
                    "{first} the node before you give it an onion service or a passphrase"
                );
                Ok(Next::Continue)
            }
            Order::Promote if self.in_force.is_some() => Ok(Next::Continue),
            _ => bail!(NOT_RUNNING),
        }
    }

    fn begin_run(&mut self, now: u64) -> Result<()> {
        match self.stage() {
            Stage::Active => {}
            Stage::Unborn => bail!("this node has no identity yet; finish `tunic init` first"),
            Stage::Dormant => bail!(
                "this node is dormant: it is a standby, or has handed over. If its identity runs \
                 nowhere else, wake it with `tunic handover promote`"
            ),
        }
        self.unlock()?;
        self.join_tunnel()?;
        self.check_out_data()?;
        self.take_settings(now)
    }

    /// Takes the host's settings. They may need its new policy, or that may need them, so the two
    /// are tried together first. A refused policy stops no node that holds an earlier one.
    fn take_settings(&mut self, now: u64) -> Result<()> {
        let settings = self.program.settings(&self.vault)?;
        let held = self.policy().cloned();
        let mut needs_restart = false;
        match self.take_policy(&settings, now) {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(error) if held.is_none() || error.is::<Unavailable>() => return Err(error),
            Err(error) if error.is::<NeedsRestart>() => needs_restart = true,
            Err(error) => self.warn(&error),
        }
        match self.enforce(held.context(NO_POLICY)?, &settings, now) {
            Err(error) if needs_restart && !error.is::<Unavailable>() => bail!(NeedsRestart),
            result => result,
        }
    }

    /// Takes the host's policy with `settings`, if it is new. Returns whether it was.
    fn take_policy(&mut self, settings: &Settings, now: u64) -> Result<bool> {
        let offered = inputs::new_policy(&self.vault, self.policy(), now)?;
        offered.map_or(Ok(false), |policy| self.enforce(policy, settings, now).map(|()| true))
    }

    /// Takes the host's collateral, policy and chain. One that is refused holds up no other, so
    /// there is a next step after an error too.
    pub(super) fn take_trust(&mut self, now: u64) -> (Result<()>, Next) {
        let settings = self.in_force.as_ref().map(|it| it.settings.clone()).unwrap_or_default();
        let earlier = self.verifier.clone();
        let collateral = self.load_collateral();
        let policy = self.take_policy(&settings, now);
        let chain = self.commit_keys().and_then(|()| self.program.certify());
        // A reload also has tor try again what it could not fetch from those whom it refused.
        let is_same = earlier.as_ref().map(Arc::as_ptr) == self.verifier.as_ref().map(Arc::as_ptr);
        (policy.and(collateral).and(chain), if is_same { Next::Continue } else { Next::Reloaded })
    }

    /// Puts `policy` and `settings` in force, whole or not at all.
    fn enforce(&mut self, policy: SignedPolicy, settings: &Settings, now: u64) -> Result<()> {
        self.require_same_options(policy.policy())?;
        let valid = self.program.validate(&self.vault, &policy, settings)?;
        self.follow_clock(Some(&policy))?;
        self.confine(Some(policy.policy()), now)?;
        if let Err(error) = self.apply(policy, &valid) {
            self.roll_back().unwrap_or_else(|error| self.warn(&error));
            return Err(error);
        }
        self.in_force = Some(valid);
        Ok(())
    }

    /// The one place where a policy's tor options take effect.
    fn apply(&mut self, policy: SignedPolicy, valid: &Valid) -> Result<()> {
        self.program.apply(&self.vault, valid)?;
        // A program that is starting has yet to load its keys.
        if self.in_force.is_some() {
            self.commit_keys()?;
        }
        self.adopt(policy)
    }

    /// tor closes the listeners that new options lack, even if it cannot open those that they add.
    fn roll_back(&self) -> Result<()> {
        self.in_force.iter().try_for_each(|valid| self.program.apply(&self.vault, valid))?;
        self.follow_clock(self.policy())
    }

    fn adopt(&mut self, policy: SignedPolicy) -> Result<()> {
        let version = policy.policy().version;
        if self.policy().is_none_or(|held| held.policy().version != version) {
            self.vault.update(|record| record.policy = Some(policy.as_bytes().to_vec().into()))?;
            self.trust(policy);
            self.program.log(Severity::Notice, &format!("Now under policy version {version}."));
        }
        Ok(())
    }

    fn load_collateral(&mut self) -> Result<()> {
        let collateral = inputs::collateral(&self.vault.folder)?;
        if collateral.to_json() != self.collateral.to_json() {
            self.collateral = collateral;
            if let Some(policy) = self.policy().cloned() {
                self.trust(policy);
            }
        }
        Ok(())
    }

    fn take(&mut self, now: u64) -> Result<Taken> {
        // A standby takes its original's keys as they are, locked or not.
        if self.stage() != Stage::Dormant {
            self.unlock()?;
        }
        let bytes = files::read(&self.vault.folder.join(layout::PARCEL_IN), Parcel::MAX_LEN)?;
        let parcel = Parcel::parse(&bytes.unwrap_or_default())?;
        let now = clock::fresh().unwrap_or(now);
        transfer::take(&mut self.vault, &parcel, self.verifier.as_deref(), self.program.tor(), now)
    }

    fn load_keys(
        &mut self,
        onion_services: &[String],
        origin: Option<Origin>,
        now: u64,
    ) -> Result<Errand> {
        ensure!(
            onion_services.is_empty() || self.vault.record().setup.role == Role::Onion,
            "only a node in the onion role has onion services"
        );
        self.confine(self.policy().cloned().as_ref().map(SignedPolicy::policy), now)?;
        self.program.load_keys(&self.vault, onion_services)?;
        Ok(Errand::LoadKeys { origin })
    }
}
