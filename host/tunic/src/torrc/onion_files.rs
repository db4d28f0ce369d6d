//! Reads the two kinds of file that tor would look for by itself: an onion service's `ob_config`,
//! and a client's keys for private services.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tunic_common::{files, text};
use tunic_torrc::keys::{CLIENT_KEYS, OB_CONFIG};
use tunic_torrc::{Effective, Entry, Paths, Role, onion_name};
use tunic_verifier::tor::onion::{Address, ClientKey};

use super::clients::{CLIENTS, Service};
use super::encoding;
use super::flatten::Torrc;

const BACK_END: &str = "HiddenServiceOnionBalanceInstance";
const FRONT_END: &str = "MasterOnionAddress";
pub const KEY_FOLDER: &str = "ClientOnionAuthDir";
const MAX_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct OnionFiles {
    /// For each back end of OnionBalance, the addresses under which it also answers.
    pub front_ends: BTreeMap<String, Vec<Address>>,
    /// The lines of the `.auth_private` files.
    pub client_keys: Vec<String>,
}

impl OnionFiles {
    pub fn read(torrc: &Torrc, role: Role) -> Result<Self> {
        let (mut found, mut service) = (Self::default(), "");
        for entry in &torrc.entries {
            if entry.is("HiddenServiceDir") {
                service = entry.given();
            } else if let Some(name) = onion_name(service).filter(|_| entry.is(BACK_END)) {
                found.front_ends.remove(&name);
                if entry.given().parse() == Ok(1) {
                    found.front_ends.insert(name, front_ends(&torrc.resolve(service))?);
                }
            }
        }
        let folder = torrc.entries.iter().rfind(|entry| entry.is(KEY_FOLDER)).map(Entry::given);
        let has_use = matches!(role, Role::Client | Role::Onion);
        if let Some(folder) = folder.filter(|folder| has_use && !folder.is_empty()) {
            let keys = ClientKey::read_all(&torrc.resolve(folder))?;
            found.client_keys = keys.values().map(ClientKey::line).collect();
        }
        Ok(found)
    }
}

/// The front ends of the back end in `folder`.
pub fn front_ends(folder: &Path) -> Result<Vec<Address>> {
    let file = folder.join(OB_CONFIG);
    let need = || format!("{BACK_END} needs a line `{FRONT_END} ADDRESS` in {}", file.display());
    let bytes = files::read("file", &file, MAX_BYTES).and_then(|it| encoding::normalise(&it));
    let mut addresses = Vec::new();
    for line in String::from_utf8_lossy(&bytes.with_context(need)?).lines() {
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        match words.collect::<Vec<_>>()[..] {
            [] => {}
            [name, value] if name.eq_ignore_ascii_case(FRONT_END) => {
                addresses.push(value.trim_matches('"').parse().with_context(need)?);
            }
            _ => bail!("{}; correct or remove `{}`", need(), text::excerpt(line)),
        }
    }
    ensure!(!addresses.is_empty(), need());
    ensure!(
        Service::read(folder)?.clients.is_empty(),
        "OnionBalance cannot read a private service's descriptor; remove {BACK_END}, or {}",
        folder.join(CLIENTS).display()
    );
    Ok(addresses)
}

/// Makes what tor's own checks look for. The real files are judged above, on the node's host.
pub fn stand_in(effective: &Effective, paths: &Paths) -> Result<()> {
    let make = |folder: &Path| DirBuilder::new().recursive(true).mode(0o700).create(folder);
    make(&Path::new(&paths.data).join(CLIENT_KEYS))?;
    let has_back_end = effective.text.contains(BACK_END);
    for service in effective.onion_services.iter().filter(|_| has_back_end) {
        let folder = Path::new(&paths.onion).join(service);
        make(&folder)?;
        fs::write(folder.join(OB_CONFIG), format!("{FRONT_END} {}.onion\n", "a".repeat(56)))?;
    }
    Ok(())
}
