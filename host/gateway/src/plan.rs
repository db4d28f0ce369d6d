//! From the verdicts to changes of the interface. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tunic_attest::{Refusal, TunnelKey, require};

use crate::Address;
use crate::interface::{AllowedIps, Traffic};
use crate::judge::Judged;
use crate::state::{Owned, Peers};

/// WireGuard gives a session up after so many seconds. A node renews its own before then.
const SESSION_LIFETIME: u64 = 180;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Add,
    Update,
    /// Remove, and add again.
    Reset,
    Remove,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub action: Action,
    /// `None` for a peer that an interrupted sync was removing.
    pub node: Option<String>,
    pub key: TunnelKey,
    #[serde(skip)]
    pub addresses: BTreeSet<Address>,
}

pub struct Plan {
    pub nodes: Vec<Judged>,
    /// Removals come first.
    pub changes: Vec<Change>,
}

impl Plan {
    /// Our peers once the changes are made.
    pub fn peers(&self) -> Peers {
        self.nodes.iter().filter_map(|node| node.key.zip(node.admission.clone())).collect()
    }

    /// Resets each of our peers that has been heard, and has no session now.
    ///
    /// WireGuard ignores a handshake that is dated before the peer's newest. That shuts a node out
    /// after its host's clock has gone back, or when its standby has a slower one. A new peer has
    /// no newest. A replay to it yields no keys, and counts as being heard.
    pub fn reset_silent(&mut self, traffic: &BTreeMap<TunnelKey, Traffic>, now: u64) {
        let is_silent = |it: &Traffic| {
            it.received > 0 && now.saturating_sub(it.handshake_at) > SESSION_LIFETIME
        };
        for node in &self.nodes {
            let Some(key) = node.key.filter(|key| traffic.get(key).is_some_and(is_silent)) else {
                continue;
            };
            self.changes.retain(|change| change.key != key);
            let (node, addresses) = (Some(node.name.clone()), node.addresses.clone());
            self.changes.push(Change { action: Action::Reset, node, key, addresses });
        }
    }
}

/// Plans for an interface that has the peers `present`, of which those in `owned` are ours.
pub fn make(mut nodes: Vec<Judged>, owned: &Owned, present: &AllowedIps) -> Plan {
    let judged = nodes.clone();
    for node in &mut nodes {
        if let Err(refusal) = check_conflicts(node, &judged, owned, present) {
            node.turn_away(refusal);
        }
    }

    let is_wanted = |key: &TunnelKey| nodes.iter().any(|node| node.key == Some(*key));
    let leaving = owned.iter().filter(|(key, _)| present.contains_key(key) && !is_wanted(key));
    let removals = leaving.map(|(&key, admission)| Change {
        action: Action::Remove,
        node: admission.as_ref().map(|admission| admission.node.clone()),
        key,
        addresses: BTreeSet::new(),
    });
    let others = nodes.iter().filter_map(|node| {
        let key = node.key?;
        let action = match present.get(&key) {
            None => Action::Add,
            Some(allowed) if *allowed != allowed_ips(node) => Action::Update,
            Some(_) => return None,
        };
        Some(Change {
            action,
            node: Some(node.name.clone()),
            key,
            addresses: node.addresses.clone(),
        })
    });
    Plan { changes: removals.chain(others).collect(), nodes }
}

fn allowed_ips(node: &Judged) -> BTreeSet<String> {
    node.addresses.iter().map(Address::to_string).collect()
}

/// Refuses a node whose peer would take a key or an address from another.
fn check_conflicts(
    node: &Judged,
    all: &[Judged],
    owned: &Owned,
    present: &AllowedIps,
) -> Result<(), Refusal> {
    let Some(key) = node.key else { return Ok(()) };
    // A standby can offer its node's key for other addresses. The key stays where it is.
    let holder = owned.get(&key).and_then(Option::as_ref).map(|admission| &admission.node);
    for rival in all.iter().filter(|other| other.key == node.key && other.name != node.name) {
        let rival = &rival.name;
        require!(holder == Some(&node.name), Keys, "{rival} has the same key; list a standby once");
    }

    let wanted = allowed_ips(node);
    for (peer, allowed) in present.iter().filter(|(peer, _)| !owned.contains_key(peer)) {
        // A peer that is just what we would add is ours, from a state that has been lost.
        let clashes = if *peer == key { *allowed != wanted } else { !allowed.is_disjoint(&wanted) };
        require!(
            !clashes,
            Keys,
            "its key or address is that of the peer {peer}, which was added by other means; \
             remove that with `wg set`"
        );
    }
    Ok(())
}
