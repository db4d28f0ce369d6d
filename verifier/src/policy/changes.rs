//! What a new version does to builds, identities, machines and tunnels, in words for whoever signs it.

use std::collections::BTreeMap;

use tunic_attest::policy::TunnelTerms;
use tunic_attest::text::utc;
use tunic_attest::{Measurement, Policy, Role};

use super::DAY;

const NEVER: u64 = u64::MAX;

/// One sentence or a few for each change from `held` to `next`.
pub(super) fn describe(held: &Policy, next: &Policy) -> Vec<String> {
    let (before, after) = (ends(held), ends(next));
    let mut changes = Vec::new();
    for (&(program, build), &end) in &before {
        if !after.contains_key(&(program, build)) {
            changes.push(removal(program, build, end, next));
        }
    }
    for (&(program, build), &end) in &after {
        if before.get(&(program, build)) != Some(&end) {
            changes.push(listing(program, build, end, next.issued));
        }
    }
    for program in held.programs.keys() {
        let lasts = |ends: &Ends| ends.iter().any(|(key, &end)| key.0 == program && end == NEVER);
        if lasts(&before) && !lasts(&after) {
            changes.push(format!("No {program} build is left without an end. List a successor."));
        }
    }
    let (old, new) = (held.min_birth.policy_version, next.min_birth.policy_version);
    if new > old {
        changes.extend(births_disowned(next));
    } else if new < old {
        changes.push(format!("Identities born under version {new} or later count as born again."));
    }
    changes.extend(machines(held, next));
    changes.extend(tunnels(held.tunnel.as_ref(), next.tunnel.as_ref()));
    changes
}

/// The last moment at which each program's builds are accepted.
type Ends<'a> = BTreeMap<(&'a str, Measurement), u64>;

fn ends(policy: &Policy) -> Ends<'_> {
    let mut ends = Ends::new();
    for (program, releases) in &policy.programs {
        for release in releases {
            let end = ends.entry((program.as_str(), release.measurement)).or_default();
            *end = release.until.unwrap_or(NEVER).max(*end);
        }
    }
    ends
}

fn is_tor(program: &str) -> bool {
    program == Role::Relay.program()
}

fn listing(program: &str, build: Measurement, end: u64, now: u64) -> String {
    if end == NEVER {
        return format!("The {program} build {build} is accepted, with no end.");
    }
    // From a day before, nodes make keys that cannot go to the build.
    let deadline = if is_tor(program) { end.saturating_sub(DAY) } else { end };
    let task = if deadline > now {
        format!("Upgrade its nodes and standbys before {}.", utc(deadline))
    } else {
        "That is so soon that relays on other builds may be refused too, until they have taken \
         this version and published new keys."
            .into()
    };
    format!(
        "The {program} build {build} is accepted until {}. {task} After its end, \
         `tunic policy renew` or `withdraw --retired` removes it.",
        utc(end)
    )
}

fn removal(program: &str, build: Measurement, end: u64, next: &Policy) -> String {
    let mut text = format!("The {program} build {build} is removed.");
    if end >= next.issued {
        text += " Its nodes are refused at once, and can neither hand over nor be promoted.";
        if is_tor(program) {
            text += " Relays on other builds are refused too, until they have taken this version \
                     and published new keys, so deploy it first.";
        }
    }
    if next.min_birth.policy_version < next.version {
        text += &format!(
            " It counts as retired, so identities that it could have held still pass. If it leaked, \
             go on with `tunic policy withdraw --leaked --removed-in {}`.",
            next.version
        );
    }
    text
}

fn machines(held: &Policy, next: &Policy) -> Vec<String> {
    let [old, new] = [held, next].map(|policy| policy.machines.clone().unwrap_or_default());
    let mut changes = Vec::new();
    if held.machines.is_none() && next.machines.is_some() {
        changes.push("Release 0.1.0 cannot read a policy with [machines].".into());
    }
    match (&old.allow, &new.allow) {
        (Some(_), None) => changes.push("The allow-list is gone, so any machine counts.".into()),
        (Some(old), Some(new)) => {
            changes.extend(new.difference(old).map(|id| format!("The machine {id} is allowed.")));
        }
        _ => {}
    }
    let lifted = old.deny.difference(&new.deny);
    changes.extend(lifted.map(|id| format!("The machine {id} is no longer banned.")));
    let accepted = new.advisories.difference(&old.advisories);
    changes.extend(accepted.map(|id| format!("Machines that are open to {id} are accepted.")));
    if next.min_tcb_evaluation < held.min_tcb_evaluation {
        changes.push("Machines that lack Intel's later fixes are accepted again.".into());
    }
    changes
}

fn tunnels(held: Option<&TunnelTerms>, next: Option<&TunnelTerms>) -> Vec<String> {
    let none = TunnelTerms { roles: Vec::new(), gateways: [].into() };
    let (old, new) = (held.unwrap_or(&none), next.unwrap_or(&none));
    let mut changes = Vec::new();
    for role in new.roles.iter().filter(|role| !old.roles.contains(role)) {
        changes.push(format!(
            "Nodes in the {role} role need a tunnel. One that has none stops when it gets this \
             version, and is refused, so give them tunnels first."
        ));
    }
    for role in old.roles.iter().filter(|role| !new.roles.contains(role)) {
        changes.push(format!("Nodes in the {role} role no longer need a tunnel."));
    }
    if held.is_none() && next.is_some() {
        changes.push("Nodes and verifiers of release 0.1.0 cannot read this version.".into());
    }
    if next.is_some() && new.gateways != old.gateways {
        let listed: Vec<_> = new.gateways.iter().map(ToString::to_string).collect();
        changes.push(if listed.is_empty() {
            "A tunnel may end at any gateway.".into()
        } else {
            format!(
                "A tunnel must end at {}. A node with another gateway stops.",
                listed.join(" or ")
            )
        });
    }
    changes
}

fn births_disowned(next: &Policy) -> [String; 2] {
    let version = next.min_birth.policy_version;
    let cost = format!(
        "Every identity born before version {version} counts as imported, on whatever build it \
         runs, and no handover mends that. Web nodes and tunnel keys of that age are refused. To be \
         born again takes a new node, with a new fingerprint, onion address or TLS key, and no \
         reputation."
    );
    let imported = if next.allow_imported {
        "allow_imported is true, so those relays, authorities and onion services still pass, though \
         whoever has a copy of an identity can pose as it. Replace them, and then set it to false."
    } else {
        "allow_imported is false, so those relays, authorities and onion services are refused, and \
         a private network stops. To keep them as imported while you replace them, sign a draft \
         that sets it to true before you publish, or withdraw with `--allow-imported true`."
    };
    [cost, imported.into()]
}
