//! Handover and import: what goes into a parcel, and what a node lets out of one.
//!
//! Each step is one atomic change on one side, and giving changes nothing, so a kill at any
//! point leaves the identity with at least one node.

use anyhow::{Context, Result, bail, ensure};
use tunic_attest::{
    Claims, Evidence, ExpectVoucher, LocalProof, Offer, Origin, Passphrase, Policy, Role,
    SignedPolicy, Statement, Verifier,
};

use crate::files::{self, Files, Secret};
use crate::mailbox::Setup;
use crate::parcel::{self, Contents, Parcel, Receiver, State};
use crate::vault::Vault;
use crate::{Stage, Tor, clock, keys, layout};

/// `statement`, with the claims that all of a node's evidence has.
pub fn claims_of(vault: &Vault, policy_version: u64, statement: Statement) -> Result<Claims> {
    let record = vault.record();
    let origin = match &record.origin {
        Some(origin) => origin.clone(),
        None => vault.birth(policy_version)?,
    };
    let Setup { role, root } = record.setup;
    let claims = Claims::new(role, root, policy_version, origin, statement);
    Ok(Claims { clock: clock::health().map(|health| health.source), ..claims })
}

/// The claims for the key that opens this node's next parcel.
pub fn offer(vault: &Vault, policy: Option<&Policy>) -> Result<Claims> {
    let (key, role) =
        (parcel::receive_key(&vault.record().receive_seed), vault.record().setup.role);
    let givers = policy.map(|policy| policy.builds(role.program(), 0)).unwrap_or_default();
    let offer = Offer {
        receiver: vault.record().identity.relay.map(|relay| relay.ed25519),
        receive_key: key,
        local_proof: Some(LocalProof::new(&*vault.platform, role, &key, givers)?),
        console_key: Some(vault.record().console_key()?.public()),
    };
    claims_of(vault, policy.map_or(0, |policy| policy.version), Statement::Offer(offer))
}

/// What a successor gets.
pub struct Given {
    pub parcel: Parcel,
    /// They vouch for the parcel.
    pub claims: Claims,
    /// How many onion keys may not go to it.
    pub keys_withheld: usize,
}

/// This node's state, for the successor that made `offer`.
pub fn give(vault: &Vault, offer: &Evidence, verifier: &Verifier, now: u64) -> Result<Given> {
    let record = vault.record();
    let successor = Receiver::verify(offer, record.setup.role, verifier, now)
        .context("the successor is refused")?;
    let mut origin = record.origin.clone().context("this node has no identity to give")?;
    origin.was_on(successor.attested.fmspc, successor.attested.cpu_svn);
    let build = successor.build_on_this_cpu(&*vault.platform)?;
    let (onion_keys, withheld) = record.confined.split_for(build.as_ref());
    let mut stored = vault.as_stored(vault.keys())?;
    // Where release 0.1.0 has put its key, and looks for it after a rollback.
    let unlabelled = onion_keys.iter().rfind(|key| key.label.is_none());
    stored.extend(unlabelled.map(|key| (keys::NTOR_KEY.into(), key.file.clone())));
    let state = State {
        origin,
        identity: record.identity.clone(),
        policy: verifier.policy().as_bytes().to_vec().into(),
        keys: stored,
        onion_keys,
        data: vault.lasting_data()?,
        passphrase: record.passphrase,
        tunnel_key: record.tunnel_key.clone().map(|key| key.via(&successor.attested, u64::MAX)),
    };
    let parcel = successor.seal(&Contents::State(Box::new(state)))?;
    let voucher = Statement::Voucher { parcel_digest: parcel.digest() };
    let claims = claims_of(vault, verifier.policy().policy().version, voucher)?;
    Ok(Given { parcel, claims, keys_withheld: withheld.len() })
}

/// What came of a parcel.
pub enum Taken {
    /// It is committed.
    Committed,
    /// It holds an identity that tor has yet to load. Nothing is committed.
    Identity(Files),
}

/// Opens `parcel` and acts on it.
pub fn take(
    vault: &mut Vault,
    parcel: &Parcel,
    verifier: Option<&Verifier>,
    tor: Option<&dyn Tor>,
    now: u64,
) -> Result<Taken> {
    match parcel.open(&vault.record().receive_seed)? {
        Contents::State(state) => {
            let verifier = verifier.context("a node needs a policy to take over from another")?;
            take_state(vault, parcel, *state, verifier, now)?;
            Ok(Taken::Committed)
        }
        Contents::Import { keys, .. } if keys.keys().all(|name| keys::is_family_key(name)) => {
            take_family_keys(vault, keys)?;
            Ok(Taken::Committed)
        }
        Contents::Import { keys, passphrase } => {
            let tor = tor.context("a TLS key is born inside, and cannot be imported")?;
            take_identity(vault, keys, passphrase, tor).map(Taken::Identity)
        }
    }
}

fn take_state(
    vault: &mut Vault,
    parcel: &Parcel,
    mut state: State,
    verifier: &Verifier,
    now: u64,
) -> Result<()> {
    let mut record = vault.record().clone();
    // Anyone can encrypt to an offer, so the parcel's origin rests on the giver's evidence.
    let evidence = parcel.evidence.as_ref().context("no enclave vouches for this parcel")?;
    let giver = verifier
        .verify(evidence, &parcel::peer_in(&record.setup.role, ExpectVoucher(parcel.digest())), now)
        .context("the predecessor is refused")?;
    verifier
        .policy()
        .succeeds(&SignedPolicy::verify(&state.policy, &record.setup.root)?)
        .context("give this node the policy that its predecessor holds, or a newer one")?;
    match record.stage {
        Stage::Unborn => {}
        Stage::Dormant if state.identity.continues(&record.identity) => {}
        Stage::Dormant => bail!("this node keeps another identity; use a new folder"),
        Stage::Active => bail!("this node has an identity in use; use a new folder"),
    }

    // A giver that only an old policy or old collateral accepts cannot vouch for anything better.
    if let Origin::Born { policy_version, .. } = &mut state.origin {
        *policy_version = verifier.policy().policy().version.min(*policy_version);
    }
    state.origin.was_on(giver.fmspc, giver.cpu_svn);
    // tor obeys other files in its data directory too, such as an authority's `approved-routers`.
    state.data.retain(|name, _| keys::LASTING_DATA.contains(&name.as_str()));
    record.confined.retire_current();
    record.confined.retire(state.onion_keys);
    record.stage = Stage::Dormant;
    record.origin = Some(state.origin);
    record.identity = state.identity;
    // Keys that come unlocked go under this node's own passphrase, if it has one.
    record.passphrase = state.passphrase.or(record.passphrase.map(|_| Passphrase::SetLater));
    let tunnel_key =
        state.tunnel_key.map(|key| key.via(&giver, verifier.policy().policy().version));
    record.tunnel_key = tunnel_key.or(record.tunnel_key);
    record.receive_seed = Secret::random(32)?;
    vault.install(record, state.keys, &state.data)
}

/// A family key only says who runs a relay, so it leaves the identity's origin alone.
fn take_family_keys(vault: &mut Vault, family_keys: Files) -> Result<()> {
    let mut record = vault.record().clone();
    ensure!(record.identity.relay.is_some(), "a family key needs a relay with an identity");
    ensure!(!vault.is_locked(), "a standby under a passphrase gets its keys from its original");
    let mut keys = vault.keys().clone();
    keys.extend(family_keys.clone());
    record.receive_seed = Secret::random(32)?;
    vault.commit(record, keys)?;
    files::write_all(&vault.folder.join(layout::WORK), &family_keys)
}

fn take_identity(
    vault: &Vault,
    mut keys: Files,
    passphrase: Option<Secret>,
    tor: &dyn Tor,
) -> Result<Files> {
    let record = vault.record();
    ensure!(
        record.stage == Stage::Unborn,
        "this node has an identity already, and only family keys can be added; use a new folder"
    );

    if let Some(encrypted) = keys.remove(keys::ENCRYPTED_MASTER_KEY) {
        let work = vault.folder.join(layout::WORK);
        let (locked, unlocked) = (work.join("locked"), work.join("unlocked"));
        files::write(&locked, &encrypted)?;
        ensure!(
            tor.unlock_master_key(&locked, &passphrase.unwrap_or_default(), &unlocked),
            "the passphrase does not open the master key"
        );
        keys.extend(files::read(&unlocked, files::SMALL)?.map(|k| (keys::MASTER_KEY.into(), k)));
    }

    let is_relay_key = |name: &str| {
        [keys::RSA_IDENTITY, keys::MASTER_KEY, keys::MASTER_PUBLIC_KEY, keys::NTOR_KEY]
            .contains(&name)
            || keys::is_family_key(name)
    };
    let is_onion_key = |name: &str| {
        matches!(keys::onion_file(name), Some((_, keys::ONION_SECRET_KEY | keys::ONION_IS_PRIVATE)))
    };
    let fits = match record.setup.role {
        Role::Relay | Role::Bridge => {
            [keys::RSA_IDENTITY, keys::MASTER_KEY].iter().all(|name| keys.contains_key(*name))
                && keys.keys().all(|name| is_relay_key(name))
        }
        Role::Onion => keys.keys().all(|name| is_onion_key(name)),
        Role::Authority | Role::Client | Role::Web => false,
    };
    ensure!(fits, "these keys do not make an identity for the {} role", record.setup.role);
    Ok(keys)
}

#[cfg(test)]
mod tests;
