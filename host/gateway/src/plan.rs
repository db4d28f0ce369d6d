//! From the verdicts to changes of the interface. It does no I/O.

use std::collections::BTreeSet;

use serde::Serialize;
use tunic_attest::{Refusal, TunnelKey, require};

use crate::Address;
use crate::interface::AllowedIps;
use crate::judge::Judged;
use crate::state::{Owned, Peers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Add,
    Update,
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
