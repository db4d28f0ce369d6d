//! The staged torrc, written and read back. Each line is an option's full name and its value.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tunic_torrc::{Command, Entry, is_input, quote};

const LISTENERS: [&str; 7] =
    ["ORPort", "DirPort", "ExtORPort", "SocksPort", "DNSPort", "HTTPTunnelPort", "MetricsPort"];

/// tor takes new values for these without a word, and goes on as before: it makes its threads once,
/// and keeps the address that it has found.
const READ_ONCE: [&str; 2] = ["NumCPUs", "Address"];

/// The line that stands for `entry`.
pub fn line(entry: &Entry) -> String {
    let name = entry.option.as_deref().unwrap_or(&entry.key);
    match entry.command {
        Command::Clear => format!("/{name}\n"),
        Command::Set | Command::Append => format!("{name} {}\n", quote(&entry.value)),
    }
}

/// A staged torrc's options in order, each with its value, or none where it is cleared.
pub struct StagedText(Vec<(String, Option<String>)>);

impl StagedText {
    pub fn parse(text: &[u8]) -> Self {
        let entry = |line: &str| match line.split_once(' ') {
            Some(("#", _)) => None,
            Some((name, value)) => Some((name.into(), Some(unquote(value)?))),
            None => Some((line.strip_prefix('/')?.into(), None)),
        };
        Self(String::from_utf8_lossy(text).lines().filter_map(entry).collect())
    }

    /// Without the host's defaults, which depend on who has staged it.
    pub fn parse_given(text: &[u8]) -> Self {
        let lines = text.split(|&byte| byte == b'\n');
        let given = lines.filter(|line| line.starts_with(b"/") || line.ends_with(b"\""));
        Self::parse(&given.collect::<Vec<_>>().join(&b'\n'))
    }

    /// An option that differs from `in_force`, and that a running tor would not follow.
    pub fn change_for_a_start(&self, in_force: &Self) -> Option<&'static str> {
        READ_ONCE.into_iter().find(|option| self.values(option).ne(in_force.values(option)))
    }

    /// The values of `option` since it was last cleared, the last one first.
    fn values(&self, option: &str) -> impl Iterator<Item = &str> {
        let lines = self.0.iter().rev().filter(move |(name, _)| name == option);
        lines.map_while(|(_, value)| value.as_deref())
    }

    /// The value of an option that takes one. It is empty if the option is not set.
    pub fn value(&self, option: &str) -> &str {
        self.values(option).next().unwrap_or_default()
    }

    /// Whether a line names this file of the inputs folder.
    pub fn names_input(&self, file: &str) -> bool {
        self.0.iter().any(|(option, value)| is_input(option) && value.as_deref() == Some(file))
    }

    /// Where the MetricsPort is, if loopback reaches it. tor opens only the first.
    pub fn metrics_port(&self) -> Option<SocketAddr> {
        let mut address = listener_in("MetricsPort", self.values("MetricsPort").last()?)?;
        if address.ip().is_unspecified() {
            let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
            address.set_ip(if address.is_ipv4() { v4 } else { v6 });
        }
        address.ip().is_loopback().then_some(address)
    }

    /// Each option that has tor listen on a port that the torrc fixes, and where.
    pub fn listeners(&self) -> impl Iterator<Item = (&'static str, SocketAddr)> {
        LISTENERS.into_iter().flat_map(move |option| {
            self.values(option).filter_map(move |value| Some((option, listener_in(option, value)?)))
        })
    }
}

fn listener_in(option: &str, value: &str) -> Option<SocketAddr> {
    let mut words = value.split_whitespace();
    let given = words.next()?;
    let is_public = matches!(option, "ORPort" | "DirPort") && !given.starts_with("localhost:");
    let default = if is_public { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
    let address: SocketAddr = match given.trim_start_matches("localhost:").parse::<u16>() {
        Ok(port) => (default, port).into(),
        Err(_) => given.parse().ok()?,
    };
    let is_bound = address.port() != 0 && !words.any(|flag| flag.eq_ignore_ascii_case("NoListen"));
    is_bound.then_some(address)
}

/// Undoes [`quote`]. The host's defaults are plain words, and stand without quotes.
fn unquote(value: &str) -> Option<String> {
    let Some(quoted) = value.strip_prefix('"') else { return Some(value.into()) };
    let mut rest = quoted.strip_suffix('"')?.as_bytes();
    let mut bytes = Vec::new();
    loop {
        let (byte, after) = match rest {
            [] => return Some(String::from_utf8_lossy(&bytes).into()),
            [b'\\', b'x', high, low, after @ ..] => {
                (hex::decode([*high, *low]).ok()?.pop()?, after)
            }
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: impl AsRef<[u8]>) -> StagedText {
        StagedText::parse(text.as_ref())
    }

    #[test]
    fn a_cleared_option_has_no_value() {
        let torrc = parse("ExitPolicy \"accept *:*\"\n/ExitPolicy\nNumCPUs 2\n");
        assert_eq!((torrc.value("ExitPolicy"), torrc.value("NumCPUs")), ("", "2"));
    }

    #[test]
    fn only_an_option_for_a_file_names_an_input() {
        let torrc = parse("GeoIPFile 01-GeoIPFile\nContactInfo \"02-GeoIPFile\"\n");
        assert!(torrc.names_input("01-GeoIPFile"));
        assert!(!torrc.names_input("02-GeoIPFile") && !torrc.names_input("GeoIPFile"));
    }

    #[test]
    fn a_value_comes_back_as_it_was_given() {
        let contact = "Zoë \"\\x41\" {{ x }}\nMetricsPort 1\\";
        let torrc = parse(format!("ContactInfo \"old\"\nContactInfo {}\n", quote(contact)));
        assert_eq!(torrc.value("ContactInfo"), contact);
        assert_eq!(torrc.metrics_port(), None);
    }

    #[test]
    fn only_loopback_is_asked_for_metrics() {
        for (given, asked) in [
            ("9035", Some("127.0.0.1:9035")),
            ("localhost:9035 prometheus", Some("127.0.0.1:9035")),
            ("0.0.0.0:9035", Some("127.0.0.1:9035")),
            ("[::]:9035", Some("[::1]:9035")),
            ("192.0.2.1:9035", None),
            ("0", None),
        ] {
            let torrc =
                parse(format!("MetricsPort \"1\"\n/MetricsPort\nMetricsPort \"{given}\"\n"));
            assert_eq!(torrc.metrics_port().map(|it| it.to_string()).as_deref(), asked, "{given}");
        }
    }
}
