//! `tunnel.toml`, which puts a node on secureTCP.

use std::net::{IpAddr, SocketAddrV4};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tunic_attest::TunnelKey;
use tunic_common::{files, text};
use tunic_gateway::Address;
use tunic_sockets_core::join::{self, StackName};
use tunic_stack_core::settings::{DEFAULT_MTU, check};

use crate::Refused;
use crate::node::folder::MAX_TEXT_LEN;
pub use crate::torrc::TUNNEL;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    addresses: Vec<Address>,
    mtu: Option<u16>,
    #[serde(default)]
    stack: StackName,
    gateway: Gateway,
    forwarder: Forwarder,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Gateway {
    public_key: TunnelKey,
    endpoint: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Forwarder {
    socket: PathBuf,
    port: NonZeroU16,
}

/// Checked settings. The enclave reads its part of the same JSON.
#[derive(Clone, Serialize)]
pub struct Settings {
    #[serde(flatten)]
    pub inner: join::Settings,
    /// The gateway's.
    pub endpoint: SocketAddrV4,
    /// The forwarder's. A relative one starts at the node's folder.
    pub socket: PathBuf,
    /// The node's outer UDP port.
    pub port: NonZeroU16,
}

impl Settings {
    /// Those in `folder`, if it has any. A link that leads nowhere is an error, or a lost file
    /// would put the node on the host's sockets.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(TUNNEL);
        if !path.is_symlink() && !path.try_exists()? {
            return Ok(None);
        }
        let parsed = Self::parse(&files::read("tunnel's settings", &path, MAX_TEXT_LEN)?);
        let refused = |error| Refused(format!("{} is refused: {error:#}", path.display())).into();
        parsed.map(Some).map_err(refused)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let File { addresses, mtu, stack, gateway, forwarder } = text::parse_toml(bytes)?;
        let mut inner = join::Settings {
            gateway_key: gateway.public_key.0,
            ipv4: None,
            ipv6: None,
            mtu: mtu.unwrap_or(DEFAULT_MTU),
            stack,
        };
        for Address(address) in addresses {
            let is_first = match address {
                IpAddr::V4(address) => inner.ipv4.replace(address).is_none(),
                IpAddr::V6(address) => inner.ipv6.replace(address).is_none(),
            };
            ensure!(is_first, "{address} is one too many; give one address for each IP version");
        }
        check(&inner).map_err(|cause| anyhow!(cause))?;
        let endpoint = gateway.endpoint.trim().parse::<SocketAddrV4>().ok();
        let endpoint = endpoint.filter(|it| it.port() != 0 && !it.ip().is_unspecified());
        let endpoint = endpoint.with_context(|| {
            let given = text::excerpt(&gateway.endpoint);
            format!(
                "the endpoint \"{given}\" is not an IPv4 address and port, like 192.0.2.1:51820"
            )
        })?;
        Ok(Self { inner, endpoint, socket: forwarder.socket, port: forwarder.port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "addresses = [\"198.51.100.7/32\", \"2001:db8::7\"]\n[gateway]\n\
        public_key = \"CQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQk=\"\n\
        endpoint = \"192.0.2.1:51820\"\n[forwarder]\nsocket = \"/run/f\"\nport = 51821";

    #[test]
    fn a_file_from_windows_reads_the_same() {
        for text in [GOOD.into(), format!("\u{feff}{}\r\n", GOOD.replace('\n', "\r\n"))] {
            let Settings { inner, endpoint, .. } = Settings::parse(text.as_bytes()).unwrap();
            assert_eq!((inner.gateway_key, inner.mtu), ([9; 32], 1420));
            assert_eq!(inner.ipv4, Some([198, 51, 100, 7].into()));
            assert_eq!(endpoint.to_string(), "192.0.2.1:51820");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (old, new, words) in [
            ("/32", "/24", "one address, not a network"),
            ("2001:db8::7", "198.51.100.8", "198.51.100.8 is one too many"),
            ("198.51.100.7", "127.0.0.1", "cannot be a node's address"),
            ("\"198.51.100.7/32\", \"2001:db8::7\"", "", "address"),
            ("[gateway]", "mtu = 9000\n[gateway]", "1440"),
            ("[gateway]", "stack = \"lwip\"\n[gateway]", "smoltcp"),
            ("[gateway]", "private_key = \"\"\n[gateway]", "unknown field `private_key`"),
            ("CQk=", "", "44 characters"),
            ("192.0.2.1", "gateway.example", "not an IPv4 address and port"),
            ("51821", "0", "nonzero"),
        ] {
            let error = Settings::parse(GOOD.replace(old, new).as_bytes()).err().unwrap();
            assert!(format!("{error:#}").contains(words), "{new}: {error:#}");
        }
    }
}
