//! A TLS server's address, as people type or paste it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use tunic_web_settings::tls::EVIDENCE_NAME;

const HTTPS_PORT: u16 = 443;

/// Where to connect, and which site to ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// A name, or an IP address without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// The server name of the handshake. Browsers send none to an IP address.
    pub name: Option<String>,
}

impl Server {
    /// A server name as browsers send it: in lower case, with no final dot.
    pub fn parse_name(text: &str) -> Result<String> {
        ensure!(text.is_ascii(), "write an international name in its xn-- form");
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        ensure!(
            name.len() <= 253 && name.split('.').all(is_label),
            "{text:?} is not a host name such as example.org"
        );
        // Both handshakes would be the same one, and say nothing about what visitors get.
        ensure!(name != EVIDENCE_NAME, "name the site itself; its evidence is asked for anyway");
        Ok(name)
    }
}

impl FromStr for Server {
    type Err = Error;

    /// Reads `HOST`, `HOST:PORT`, `[IPV6]:PORT` or an `https` URL, whose path does not matter.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (scheme, rest) = match text.split_once("://") {
            Some((scheme, rest)) if !scheme.contains(['/', '?', '#']) => (scheme, rest),
            _ => ("https", text),
        };
        ensure!(scheme.eq_ignore_ascii_case("https"), "only an https:// URL has a key to check");
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        ensure!(!authority.contains('@'), "leave the user name and password out");

        let has_no_port = authority.ends_with(']') || authority.parse::<Ipv6Addr>().is_ok();
        let (host, port) = match authority.rsplit_once(':').filter(|_| !has_no_port) {
            Some((host, port)) => {
                let number = port.parse().ok().filter(|&number| number != 0);
                (host, number.with_context(|| format!("{port:?} is not a port from 1 to 65535"))?)
            }
            None => (authority, HTTPS_PORT),
        };
        let bare = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
        Ok(match bare.parse::<IpAddr>() {
            Ok(address) => Self { host: address.to_string(), port, name: None },
            Err(_) => Self { host: host.into(), port, name: Some(Self::parse_name(host)?) },
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
