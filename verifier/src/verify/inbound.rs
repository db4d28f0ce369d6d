//! Whether others reach a relay through its tunnel.
//!
//! Evidence shows that a node has joined a tunnel. Its operator still chooses the address that it
//! publishes, and a machine there can pass connections on, and see each one's headers.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use serde::Serialize;
use tunic_attest::Tunnel;

use super::relay::Seen;
use super::report::field;

/// How a relay's addresses compare with those inside its tunnel.
#[derive(Debug, Serialize)]
pub(super) struct Inbound {
    in_tunnel: bool,
    outside: BTreeSet<IpAddr>,
}

impl Inbound {
    /// `None` if that cannot be told: a bridge's evidence has no addresses, and a relay that has
    /// just started publishes none.
    pub(super) fn of(tunnel: &Tunnel, seen: &Seen) -> Option<Self> {
        let all = seen.published.iter().chain([&seen.reached]).map(IpAddr::to_canonical);
        let outside: BTreeSet<_> = all.filter(|ip| !tunnel.addresses.contains(ip)).collect();
        let in_tunnel = outside.is_empty();
        let is_unknown = tunnel.addresses.is_empty() || (in_tunnel && seen.published.is_empty());
        (!is_unknown).then_some(Self { in_tunnel, outside })
    }
}

/// The lines on a tunnel, the first under `name`.
pub(super) fn show_ends(f: &mut fmt::Formatter<'_>, name: &str, tunnel: &Tunnel) -> fmt::Result {
    field(f, name, tunnel.key)?;
    field(f, "to gateway", tunnel.gateway)?;
    tunnel.addresses.iter().try_for_each(|ip| field(f, "inner address", ip))
}

/// The lines on a tunnel that a node has joined. They claim no more than `inbound` shows.
pub(super) fn show(
    f: &mut fmt::Formatter<'_>,
    tunnel: &Tunnel,
    inbound: Option<&Inbound>,
) -> fmt::Result {
    if inbound.is_some_and(|inbound| inbound.in_tunnel) {
        return show_ends(f, "runs in tunnel", tunnel);
    }
    show_ends(f, "sends by tunnel", tunnel)?;
    let Some(Inbound { outside, .. }) = inbound else {
        return field(f, "not checked", "whether connections to it pass another machine first");
    };
    outside.iter().try_for_each(|ip| field(f, "outside tunnel", ip))?;
    field(f, "caution", "whoever has that address sees the headers of connections to the relay")
}

#[cfg(test)]
mod tests {
    use tunic_attest::{Origin, TunnelKey};

    use super::*;

    #[test]
    fn every_address_must_be_an_inner_one() {
        let [v4, v6, mapped, other] =
            ["192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1", "2001:db8::2"]
                .map(|ip| ip.parse::<IpAddr>().unwrap());
        let key = TunnelKey([1; 32]);
        for (inner, reached, published, in_tunnel) in [
            (&[v4, v6][..], v6, &[v4, v6][..], Some(true)),
            (&[v4], mapped, &[v4], Some(true)),
            (&[v4, v6], v4, &[v4, other], Some(false)),
            (&[v4], other, &[v4], Some(false)),
            (&[v4], other, &[], Some(false)),
            (&[v4], v4, &[], None),
            (&[], v4, &[v4], None),
        ] {
            let addresses = inner.iter().copied().collect();
            let tunnel = Tunnel { key, gateway: key, origin: Origin::Imported, addresses };
            let seen = Seen { reached, published: published.into() };
            assert_eq!(Inbound::of(&tunnel, &seen).map(|it| it.in_tunnel), in_tunnel, "{seen:?}");
        }
    }
}
