//! The staged torrc, in which each line is an option's full name and its quoted value.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

#[derive(Default)]
pub struct Torrc(pub String);

impl Torrc {
    /// The values of `option` since it was last cleared.
    fn values(&self, option: &str) -> Vec<String> {
        let mut values = Vec::new();
        for line in self.0.lines() {
            match line.split_once(' ') {
                Some((name, quoted)) if name == option => values.extend(unquote(quoted)),
                None if line.strip_prefix('/') == Some(option) => values.clear(),
                _ => {}
            }
        }
        values
    }

    /// The value of an option that takes one.
    pub fn value(&self, option: &str) -> String {
        self.values(option).pop().unwrap_or_default()
    }

    /// Where the MetricsPort is, if loopback reaches it. tor opens only the first.
    pub fn metrics_port(&self) -> Option<SocketAddr> {
        let lines = self.values("MetricsPort");
        let given = lines.first()?.split_whitespace().next()?;
        let mut address = match given.trim_start_matches("localhost:").parse::<u16>() {
            Ok(port) => (Ipv4Addr::LOCALHOST, port).into(),
            Err(_) => given.parse::<SocketAddr>().ok()?,
        };
        if address.ip().is_unspecified() {
            let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
            address.set_ip(if address.is_ipv4() { v4 } else { v6 });
        }
        (address.ip().is_loopback() && address.port() != 0).then_some(address)
    }
}

/// Undoes [`tunic_torrc::quote`].
fn unquote(quoted: &str) -> Option<String> {
    let mut rest = quoted.strip_prefix('"')?.strip_suffix('"')?.as_bytes();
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
    use tunic_torrc::quote;

    use super::*;

    #[test]
    fn a_value_comes_back_as_it_was_given() {
        let contact = "Zoë \"\\x41\" {{ x }}\nMetricsPort 1\\";
        let torrc = Torrc(format!("ContactInfo \"old\"\nContactInfo {}\n", quote(contact)));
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
                Torrc(format!("MetricsPort \"1\"\n/MetricsPort\nMetricsPort \"{given}\"\n"));
            assert_eq!(torrc.metrics_port().map(|it| it.to_string()).as_deref(), asked, "{given}");
        }
    }
}
