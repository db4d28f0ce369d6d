//! `gateway.toml`: the interface, whom to trust, and the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tunic_attest::PolicyRoot;
use tunic_common::text::{self, excerpt};

const MAX_LEN: usize = 1 << 20;

/// The most that Linux allows in an interface's name.
const MAX_INTERFACE_LEN: usize = 15;
const MAX_NAME_LEN: usize = 64;
const MAX_PATH_LEN: usize = 4095;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub interface: String,
    pub root: PolicyRoot,
    #[serde(default = "default_policy")]
    pub policy: PathBuf,
    /// By default, `collateral.json` beside the policy.
    pub collateral: Option<PathBuf>,
    #[serde(default = "default_state")]
    pub state: PathBuf,
    #[serde(default)]
    pub nodes: BTreeMap<String, Node>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub evidence: PathBuf,
    pub addresses: BTreeSet<Address>,
    #[serde(default = "default_program")]
    pub program: String,
}

fn default_policy() -> PathBuf {
    "policy.json".into()
}

fn default_state() -> PathBuf {
    "/var/lib/tunic-gateway".into()
}

fn default_program() -> String {
    "tor".into()
}

/// A node's address inside the tunnel, written with or without `/32` or `/128`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub IpAddr);

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
        let address = address.parse().map_err(|_| format!("{text:?} is not an IP address"))?;
        let address = Self(IpAddr::to_canonical(&address));
        if prefix.is_some_and(|prefix| prefix != address.prefix_len()) {
            return Err(format!("give one address, not a network: {}", address.0));
        }
        if address.0.is_loopback() || address.0.is_unspecified() || address.0.is_multicast() {
            return Err(format!("{} cannot be a node's address", address.0));
        }
        Ok(address)
    }
}

impl Address {
    fn prefix_len(self) -> &'static str {
        if self.0.is_ipv4() { "32" } else { "128" }
    }
}

/// As `wg` writes it.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.0, self.prefix_len())
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = text::read("gateway's settings", path, MAX_LEN)?;
        let unusable = || format!("cannot use {}", path.display());
        let mut config = Self::parse(&bytes).with_context(unusable)?;
        let evidence = config.nodes.values_mut().map(|node| &mut node.evidence);
        let own = [&mut config.policy, &mut config.state].into_iter();
        for relative in own.chain(&mut config.collateral).chain(evidence) {
            check_path(relative).with_context(unusable)?;
            *relative = path.with_file_name("").join(&relative);
        }
        Ok(config)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let config: Self = text::parse_toml(bytes)?;
        check_name(&config.interface, MAX_INTERFACE_LEN)?;
        // To `wg show`, these are commands.
        ensure!(!["all", "interfaces"].contains(&&*config.interface), "name one interface");
        let mut owners = BTreeMap::new();
        for (name, node) in &config.nodes {
            check_name(name, MAX_NAME_LEN)?;
            ensure!(!node.addresses.is_empty(), "{name} needs an address");
            for address in &node.addresses {
                if let Some(other) = owners.insert(address, name) {
                    bail!("{other} and {name} both have {}; give each its own", address.0);
                }
            }
        }
        Ok(config)
    }
}

/// Such a name is safe in a path, an argument and a metric's label.
fn check_name(name: &str, limit: usize) -> Result<()> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    ensure!(
        is_plain && name.len() <= limit,
        "`{}` is not a name: use up to {limit} letters, digits, dots, dashes and underscores, \
         starting with a letter or digit",
        excerpt(name)
    );
    Ok(())
}

/// Errors and reports show a path whole.
fn check_path(path: &Path) -> Result<()> {
    let text = path.to_string_lossy();
    let is_plain = text.len() <= MAX_PATH_LEN && !text.contains(char::is_control);
    ensure!(
        is_plain,
        "`{}` is not a path: it is too long, or has a control character",
        excerpt(&text)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> String {
        let node = |n| format!("[nodes.n{n}]\nevidence = 'e'\naddresses = ['198.51.100.{n}']\n");
        format!("interface = 'wg0'\nroot = '{}'\n{}{}", "ab".repeat(32), node(1), node(2))
    }

    #[test]
    fn a_file_from_windows_reads_the_same() {
        let text = format!("\u{feff}{}", sample().trim_end().replace('\n', "\r\n"));
        let config = Config::parse(text.as_bytes()).unwrap();
        assert_eq!(config.nodes["n2"].addresses.first().unwrap().to_string(), "198.51.100.2/32");
    }

    #[test]
    fn each_mistake_is_named() {
        for (old, new, words) in [
            ("100.2", "100.1/32", "n1 and n2 both have 198.51.100.1"),
            ("100.2", "100.0/24", "not a network"),
            ("198.51.100.2", "::", "cannot be a node's address"),
            ("198.51.100.2", "::ffff:127.0.0.1", "cannot be a node's address"),
            ("198.51.100.2", "224.0.0.1", "cannot be a node's address"),
            ("wg0", "sixteen-letters0", "is not a name"),
            ("'198.51.100.2'", "", "n2 needs an address"),
            ("n2", "'a\"} 1'", "is not a name"),
            ("wg0", "--help", "is not a name"),
            ("wg0", "all", "name one interface"),
            ("root", "# root", "missing field `root`"),
            ("nodes.n2", "node.n2", "unknown field `node`"),
        ] {
            let error = Config::parse(sample().replace(old, new).as_bytes()).err().unwrap();
            assert!(format!("{error:#}").contains(words), "{new}: {error:#}");
        }
    }
}
