//! Turns what the operator supplies into tor's configuration.

use anyhow::{Result, anyhow, ensure};
use tunic_attest::{KeyLabel, Policy};
use tunic_node::{files, tunnel};
use tunic_protocol::layout;
use tunic_torrc::{Effective, MAX_SHOWN, Paths, Placement, quote, staged};

use super::access::Access;
use super::{Tor, Vault};

/// The operator's settings, not yet judged.
#[derive(Clone)]
pub struct Settings {
    pub torrc: Vec<u8>,
    pub access: Access,
}

/// Settings that have passed under one policy.
pub struct Valid {
    pub effective: Effective,
    pub access: Access,
    /// For the keys that tor makes under that policy.
    pub label: KeyLabel,
}

impl Settings {
    pub fn read(vault: &Vault) -> Result<Self> {
        let torrc = files::read(&vault.folder.join(staged::TORRC), files::SMALL)?;
        let torrc = torrc.unwrap_or_default().to_vec();
        ensure!(!torrc.contains(&0), "the torrc holds a NUL byte; save it as plain text");
        Ok(Self { torrc, access: Access::read(&vault.folder)? })
    }
}

/// Judges `torrc` under `policy` by our own rules alone. Only the policy can fail an empty one.
pub fn judged(vault: &Vault, tor: &dyn Tor, policy: &Policy, torrc: &[u8]) -> Result<Effective> {
    let from_policy = tor.lex(policy.tor_options.join("\n").as_bytes());
    let place = Placement { role: vault.role(), in_tunnel: tunnel::is_joined() };
    place.judge(&tor.lex(torrc), &from_policy, &paths(vault)).map_err(|refusals| {
        let lines: Vec<_> = refusals.iter().take(MAX_SHOWN).map(ToString::to_string).collect();
        anyhow!("the configuration is refused:\n{}", lines.join("\n"))
    })
}

/// The text under which tor loads or makes the node's keys and those of `services`, with the
/// network off.
pub fn offline(vault: &Vault, services: &[String]) -> Result<String> {
    let paths = paths(vault);
    let mut text = tunic_torrc::offline(vault.role(), &paths);
    for service in services {
        ensure!(files::is_plain_name(service), "{service:?} is not a name for an onion service");
        let folder = quote(&format!("{}/{service}", paths.onion));
        text += &format!("HiddenServiceDir {folder}\nHiddenServicePort 1\n");
    }
    Ok(text)
}

fn paths(vault: &Vault) -> Paths {
    let path = |name: &str| vault.folder.join(name).display().to_string();
    Paths {
        data: vault.data_folder().display().to_string(),
        keys: path(layout::WORK) + "/keys",
        onion: path(layout::WORK) + "/onion",
        inputs: path(staged::INPUT_FILES),
        output: path(layout::OUTPUT),
    }
}
