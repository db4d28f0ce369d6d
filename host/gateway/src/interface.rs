//! A WireGuard interface, through `wg`. Nothing here asks for a private key.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tunic_attest::TunnelKey;

use crate::Address;

/// Each peer's allowed IPs, as `wg` writes them.
pub type AllowedIps = BTreeMap<TunnelKey, BTreeSet<String>>;

pub struct Interface {
    pub name: String,
    pub key: TunnelKey,
    pub peers: AllowedIps,
}

/// What the interface has seen of a peer.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// 0 for never.
    pub handshake_at: u64,
    pub received: u64,
    pub sent: u64,
}

impl Interface {
    pub fn read(name: &str) -> Result<Self> {
        let key = wg(&["show", name, "public-key"]).with_context(|| {
            format!("bring {name} up, and run this with the right to change it")
        })?;
        let key = key.parse().ok().with_context(|| format!("give {name} a private key first"))?;
        let peers = table(name, "allowed-ips")?
            .into_iter()
            .map(|(key, words)| (key, words.into_iter().filter(|word| word != "(none)").collect()));
        Ok(Self { name: name.into(), key, peers: peers.collect() })
    }

    /// Adds the peer, or replaces its addresses. It learns its endpoint from its handshake.
    pub fn set(&self, key: TunnelKey, addresses: &BTreeSet<Address>) -> Result<()> {
        let addresses = addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(",");
        wg(&["set", &self.name, "peer", &key.to_string(), "allowed-ips", &addresses]).map(drop)
    }

    pub fn remove(&self, key: TunnelKey) -> Result<()> {
        wg(&["set", &self.name, "peer", &key.to_string(), "remove"]).map(drop)
    }

    pub fn traffic(&self) -> Result<BTreeMap<TunnelKey, Traffic>> {
        let number = |words: &[String], n: usize| words.get(n)?.parse().ok();
        let handshakes = table(&self.name, "latest-handshakes")?;
        let traffic = table(&self.name, "transfer")?.into_iter().filter_map(|(key, words)| {
            let handshake_at = number(handshakes.get(&key)?, 0)?;
            Some((
                key,
                Traffic { handshake_at, received: number(&words, 0)?, sent: number(&words, 1)? },
            ))
        });
        Ok(traffic.collect())
    }
}

/// One of `wg show`'s tables, whose lines each start with a peer's key.
fn table(interface: &str, name: &str) -> Result<BTreeMap<TunnelKey, Vec<String>>> {
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        let key = words.next().unwrap_or_default().parse().ok();
        let key = key.with_context(|| format!("`wg show` printed the unknown line {line:?}"))?;
        Ok((key, words.map(String::from).collect()))
    };
    wg(&["show", interface, name])?.lines().map(row).collect()
}

fn wg(arguments: &[&str]) -> Result<String> {
    let output = Command::new("wg").args(arguments).output();
    let output = output.context("cannot run `wg`, which is in the package wireguard-tools")?;
    let [said, complaint] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success(), "`wg {}` failed: {}", arguments.join(" "), complaint.trim());
    Ok(said.into())
}
