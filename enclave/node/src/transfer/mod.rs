//! Handover and import: what goes into a parcel, and what a node lets out of one.
//!
//! Each step is one atomic change on one side, and giving changes nothing, so a kill at any
//! point leaves the identity with at least one node.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tunic_attest::{Claims, Evidence, LocalProof, Offer, Origin, Passphrase, Policy, Statement};
use tunic_attest::{ExpectVoucher, SignedPolicy, Verifier};
use tunic_protocol::parcel::{self, Contents, Parcel, Receiver};
use tunic_protocol::{Files, Identity, Secret, Stage};

use crate::{Import, Program, Vault, clock, files, passphrase, tunnel};

/// All that a successor needs.
#[derive(Serialize, Deserialize)]
struct State<Handed> {
    origin: Origin,
    identity: Identity,
    policy: Secret,
    keys: Files,
    data: Files,
    passphrase: Option<Passphrase>,
    tunnel_key: Option<tunnel::Key>,
    promoted: Option<u64>,
    #[serde(flatten)]
    handed: Handed,
}

/// The node's claims, with `statement` among them.
pub fn claims(
    vault: &Vault<impl Program>,
    policy_version: u64,
    statement: Statement,
) -> Result<Claims> {
    let record = vault.record();
    let origin = match &record.origin {
        Some(origin) => origin.clone(),
        None => vault.birth(policy_version)?,
    };
    let (role, policy_root) = (vault.role(), record.setup.root);
    let (model, promoted) = (Some(record.model), record.promoted);
    let (program, clock) = (role.program().into(), clock::health().map(|health| health.source));
    Ok(Claims {
        program,
        role,
        policy_root,
        policy_version,
        origin,
        model,
        promoted,
        clock,
        statement,
    })
}

/// The offer of the key that opens this node's next parcel.
pub fn offer<P: Program>(vault: &Vault<P>, policy: Option<&Policy>) -> Result<Statement> {
    let receive_key = parcel::receive_key(&vault.record().receive_seed);
    let givers = policy.map(|policy| policy.builds(P::NAME, 0)).unwrap_or_default();
    Ok(Statement::Offer(Offer {
        receiver: vault.record().identity.key(),
        receive_key,
        local_proof: Some(LocalProof::new(&*vault.platform, vault.role(), &receive_key, givers)?),
        console_key: Some(vault.record().console_key()?.public()),
    }))
}

/// This node's state for the successor that made `offer`.
pub fn give<P: Program>(
    vault: &Vault<P>,
    program: &P,
    offer: &Evidence,
    verifier: &Verifier,
    now: u64,
) -> Result<Parcel> {
    let record = vault.record();
    let receiver =
        Receiver::verify(offer, vault.role(), verifier, now).context("the successor is refused")?;
    let successor = receiver.attested();
    let mut origin = record.origin.clone().context("this node has no identity to give")?;
    origin.was_on(successor.quote.processor.fmspc, successor.quote.cpu_svn);
    // Our own CPU vouches that no other build can open the parcel. This rests on no policy.
    let Offer { local_proof, receive_key, .. } = &successor.bound;
    let build = match local_proof {
        Some(proof) => proof.holder(&*vault.platform, vault.role(), receive_key)?,
        None => None,
    };
    let mut keys = vault.as_stored(vault.keys())?;
    // Only release 0.1.0 offers no proof. It would take such keys in place of those that it has.
    ensure!(
        local_proof.is_some() || !passphrase::is_locked(&keys) || passphrase::is_version_1(&keys),
        "the successor is release 0.1.0, which cannot open keys that a later one has locked; to go \
         back, retire this node and promote the folder that it took over from"
    );
    let handed = program.hand_confined(&record.confined, build.as_ref(), &mut keys);
    receiver.seal(&Contents::State(State {
        origin,
        identity: record.identity.clone(),
        policy: verifier.policy().as_bytes().to_vec().into(),
        keys,
        data: vault.data.lasting()?,
        passphrase: record.passphrase,
        tunnel_key: record.tunnel_key.clone().map(|key| key.via(successor, u64::MAX)),
        promoted: record.promoted,
        handed,
    }))
}

/// Opens `parcel` and commits what it holds. An imported identity is only returned, with its
/// services, as the program has yet to load it.
pub fn take<P: Program>(
    vault: &mut Vault<P>,
    program: &P,
    parcel: &Parcel,
    verifier: Option<&Verifier>,
    now: u64,
) -> Result<Option<(Files, Vec<String>)>> {
    let import = match parcel.open(&vault.record().receive_seed)? {
        Contents::State(state) => {
            let verifier = verifier.context("a node needs a policy to take over from another")?;
            return take_state(vault, parcel, state, verifier, now).map(|()| None);
        }
        Contents::Import { keys, passphrase } => {
            program.import(vault, keys, passphrase.unwrap_or_default())?
        }
    };
    match import {
        Import::Addition(added) => add_keys(vault, added).map(|()| None),
        Import::Identity { keys, services } => {
            let is_unborn = vault.record().stage == Stage::Unborn;
            ensure!(is_unborn, "this node has an identity already; use a new folder");
            Ok(Some((keys, services)))
        }
    }
}

fn take_state<P: Program>(
    vault: &mut Vault<P>,
    parcel: &Parcel,
    mut state: State<P::Handed>,
    verifier: &Verifier,
    now: u64,
) -> Result<()> {
    let mut record = vault.record().clone();
    // Anyone can encrypt to an offer, so the parcel's origin rests on the giver's evidence.
    let evidence = parcel.evidence.as_ref().context("no enclave vouches for this parcel")?;
    let voucher = parcel::peer_in(&record.setup.role, ExpectVoucher(parcel.digest()));
    let giver = verifier.verify(evidence, &voucher, now).context("the predecessor is refused")?;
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
    state.origin.was_in(&giver.claims, &giver.quote);
    // A program may obey other files among its data too.
    state.data.retain(|name, _| P::DATA.lasting.contains(&name.as_str()));
    P::retire_confined(&mut record.confined, state.handed);
    record.stage = Stage::Dormant;
    record.origin = Some(state.origin);
    (record.identity, record.promoted) = (state.identity, state.promoted);
    // Keys that come unlocked go under this node's own passphrase, if it has one.
    record.passphrase = state.passphrase.or(record.passphrase.map(|_| Passphrase::SetLater));
    let tunnel_key =
        state.tunnel_key.map(|key| key.via(&giver, verifier.policy().policy().version));
    record.tunnel_key = tunnel_key.or(record.tunnel_key);
    record.receive_seed = Secret::random::<32>();
    vault.install(record, state.keys, &state.data)
}

fn add_keys(vault: &mut Vault<impl Program>, added: Files) -> Result<()> {
    ensure!(!vault.is_locked(), "a standby under a passphrase gets its keys from its original");
    let (mut record, mut keys) = (vault.record().clone(), vault.keys().clone());
    keys.extend(added.clone());
    record.receive_seed = Secret::random::<32>();
    vault.commit(record, keys)?;
    files::write_all(&vault.work_folder(), &added)
}

#[cfg(test)]
mod tests;
