//! What each of the host's orders does.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tunic_attest::{Evidence, Origin, SignedPolicy, Statement};
use tunic_protocol::mailbox::{NeedsRestart, Order};
use tunic_protocol::parcel::Parcel;
use tunic_protocol::{Files, Stage, layout};

use super::issue::Issue;
use super::{Errand, Next, Node, lacks_tunnel};
use crate::{Program, Record, Severity, Unavailable, clock, files, inputs, transfer};

const NO_POLICY: &str = "this node has no policy; put one under its root in policy.json";
const NOT_RUNNING: &str = "this node is not running; `tunic run` reads its files as it starts";

impl<P: Program> Node<P> {
    /// Obeys the order with which the enclave starts. Returns why the program must start, if it must.
    pub(super) fn obey_at_start(&mut self, order: Order, now: u64) -> Result<Option<Errand>> {
        if let Some(held) = &self.vault.record().policy {
            self.trust(SignedPolicy::verify(held, &self.vault.record().setup.root)?);
        }
        self.program.place_keys(&self.vault, self.vault.keys())?;
        if let Err(error) = self.load_collateral() {
            ensure!(order != Order::Run || !P::needs_collateral(self.vault.role()), error);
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
        let runnable = |offered: Option<SignedPolicy>| {
            let check =
                |signed: &SignedPolicy| self.program.check_policy(&self.vault, signed.policy());
            offered.iter().try_for_each(check).map(|()| offered)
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
            Order::Init { services, passphrase } if self.stage() != Stage::Dormant => {
                self.unlock()?;
                if passphrase && self.vault.record().passphrase.is_none() {
                    self.set_passphrase()?;
                }
                let origin = self.vault.birth(self.policy_version())?;
                self.load_keys(&services, Some(origin), now).map(Some)
            }
            Order::Promote => {
                ensure!(self.stage() != Stage::Unborn, "this node has taken over no identity");
                let measurement = self.vault.platform.report()?.measurement;
                let policy = self.policy().context(NO_POLICY)?.policy();
                policy.accepts(P::NAME, &measurement, now)?;
                self.unlock()?;
                let after = self.vault.record().promoted.map(|at| at.saturating_add(1));
                self.vault.update(|record| record.promoted = after.max(Some(now)))?;
                self.load_keys(&[], None, now).map(Some)
            }
            Order::Take => {
                let Some((keys, services)) = self.take(now)? else { return Ok(None) };
                self.program.place_keys(&self.vault, &keys)?;
                self.load_keys(&services, Some(Origin::Imported), now).map(Some)
            }
            order if order.needs_quote() => self.issue_for(order, now)?.finish().map(|_| None),
            order => self.obey_at_any_time(order).map(|_| None),
        }
    }

    /// Obeys an order that comes while the program runs.
    pub(super) fn obey_while_running(&mut self, order: Order, now: u64) -> Result<Next> {
        match order {
            Order::Reload => self.take_settings(now).map(|()| Next::Reloaded),
            // An active node only gains keys, which the program loads as it reloads.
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
                let parcel = transfer::give(&self.vault, &self.program, &offer, verifier, now)?;
                let voucher = Statement::Voucher { parcel_digest: parcel.digest() };
                self.issue(voucher, Some(parcel), layout::PARCEL_OUT)
            }
            _ => {
                let offer = transfer::offer(&self.vault, self.policy().map(SignedPolicy::policy))?;
                self.issue(offer, None, layout::OFFER_OUT)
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
            Order::Init { services, passphrase } => {
                let Record { identity, passphrase: lock, stage, .. } = self.vault.record();
                let has_keys = |service: &String| identity.has_service(service);
                let first = if *stage == Stage::Dormant { "promote" } else { "stop" };
                ensure!(
                    services.iter().all(has_keys) && (!passphrase || lock.is_some()),
                    "{first} the node before you give it a new service or a passphrase"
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
    /// are tried together first. A refused policy stops no node that holds an earlier one,
    /// unless it demands a tunnel that the node lacks.
    fn take_settings(&mut self, now: u64) -> Result<()> {
        let settings = P::read_settings(&self.vault)?;
        let held = self.policy().cloned();
        let mut needs_restart = false;
        match self.take_policy(&settings, now) {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(error) if held.is_none() || error.is::<Unavailable>() => return Err(error),
            Err(error) if lacks_tunnel(&error) => return Err(error),
            Err(error) if error.is::<NeedsRestart>() => needs_restart = true,
            Err(error) => self.warn(&error),
        }
        match self.enforce(held.context(NO_POLICY)?, &settings, now) {
            Err(error) if needs_restart && !error.is::<Unavailable>() => bail!(NeedsRestart),
            result => result,
        }
    }

    /// Takes the host's policy with `settings`, if it is new. Returns whether it was.
    fn take_policy(&mut self, settings: &P::Settings, now: u64) -> Result<bool> {
        let offered = inputs::new_policy(&self.vault, self.policy(), now)?;
        offered.map_or(Ok(false), |policy| self.enforce(policy, settings, now).map(|()| true))
    }

    /// Takes the host's collateral and policy, and has the program show its keys anew. One that
    /// fails holds up no other, so there is a next step after an error too.
    pub(super) fn take_trust(&mut self, now: u64) -> (Result<()>, Next) {
        let Some((settings, _)) = &self.in_force else {
            return (Err(anyhow!(NOT_RUNNING)), Next::Continue);
        };
        let settings = settings.clone();
        let earlier = self.verifier.clone();
        let collateral = self.load_collateral();
        let policy = self.take_policy(&settings, now);
        let shown = self.commit_keys().and_then(|()| self.program.show_keys());
        // A reload also has the program try again what it could not fetch from those whom it refused.
        let is_same = earlier.as_ref().map(Arc::as_ptr) == self.verifier.as_ref().map(Arc::as_ptr);
        (policy.and(collateral).and(shown), if is_same { Next::Continue } else { Next::Reloaded })
    }

    /// Puts `policy` and `settings` in force, whole or not at all.
    fn enforce(&mut self, policy: SignedPolicy, settings: &P::Settings, now: u64) -> Result<()> {
        policy.policy().accepts_tunnel(self.vault.role(), self.tunnel.as_ref())?;
        let valid = self.program.validate(&self.vault, policy.policy(), settings, now)?;
        self.follow_clock(Some(&policy))?;
        if let Err(error) = self.apply(policy, &valid) {
            self.roll_back().unwrap_or_else(|error| self.warn(&error));
            return Err(error);
        }
        self.in_force = Some((settings.clone(), valid));
        Ok(())
    }

    /// The one place where a policy takes effect in the program.
    fn apply(&mut self, policy: SignedPolicy, valid: &P::Valid) -> Result<()> {
        self.program.apply(&self.vault, valid)?;
        // A program that is starting has yet to load its keys.
        if self.in_force.is_some() {
            self.commit_keys()?;
        }
        self.adopt(policy)
    }

    /// A program may have closed its old listeners before it failed to open the new.
    fn roll_back(&mut self) -> Result<()> {
        self.in_force.iter().try_for_each(|(_, valid)| self.program.apply(&self.vault, valid))?;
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

    fn take(&mut self, now: u64) -> Result<Option<(Files, Vec<String>)>> {
        // A standby takes its original's keys as they are, locked or not.
        if self.stage() != Stage::Dormant {
            self.unlock()?;
        }
        let bytes = files::read(&self.vault.folder.join(layout::PARCEL_IN), Parcel::MAX_LEN)?;
        let parcel = Parcel::parse(&bytes.unwrap_or_default())?;
        let now = clock::fresh().unwrap_or(now);
        transfer::take(&mut self.vault, &self.program, &parcel, self.verifier.as_deref(), now)
    }

    fn load_keys(
        &mut self,
        services: &[String],
        origin: Option<Origin>,
        now: u64,
    ) -> Result<Errand> {
        let policy = self.verifier.as_deref().map(|verifier| verifier.policy().policy());
        self.program.load_keys(&self.vault, policy, services, now)?;
        Ok(Errand::LoadKeys { origin })
    }
}
