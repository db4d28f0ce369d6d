//! Which settings of a tunnel a stack takes. The host checks them too, to say so earlier.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use tunic_sockets_core::join::{Settings, StackName};

/// From IPv6's least to what fits into 1500 bytes with WireGuard, UDP and IPv4 around it.
const MTUS: RangeInclusive<u16> = 1280..=1440;
/// WireGuard's own default, which leaves room for IPv6 around it.
pub const DEFAULT_MTU: u16 = 1420;

/// Whether one machine on a network can have this address.
pub fn is_unicast(address: IpAddr) -> bool {
    let is_special = match address {
        IpAddr::V4(v4) => v4.is_broadcast() || v4.octets()[0] == 0,
        IpAddr::V6(v6) => v6.is_unspecified() || v6.to_ipv4_mapped().is_some(),
    };
    !(is_special || address.is_loopback() || address.is_multicast())
}

/// Says what is wrong with `settings`.
pub fn check(settings: &Settings) -> Result<(), &'static str> {
    if settings.addresses().next().is_none() {
        Err("the tunnel needs an inner IPv4 or IPv6 address")
    } else if !settings.addresses().all(is_unicast) {
        Err("an inner address must not be loopback, multicast, broadcast or a wildcard")
    } else if !MTUS.contains(&settings.mtu) {
        Err("the tunnel's MTU must be from 1280 to 1440")
    } else if settings.stack == StackName::Mtcp && settings.ipv6.is_some() {
        Err("mTCP has no IPv6: remove the inner IPv6 address, or use smoltcp")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn only_sound_settings_pass() {
        let good = Settings {
            gateway_key: [7; 32],
            ipv4: "192.0.2.2".parse().ok(),
            ipv6: "2001:db8::2".parse().ok(),
            mtu: DEFAULT_MTU,
            stack: StackName::Smoltcp,
        };
        assert_eq!(check(&good), Ok(()));
        for bad in [
            Settings { ipv4: None, ipv6: None, ..good },
            Settings { ipv4: Some(Ipv4Addr::LOCALHOST), ..good },
            Settings { ipv4: Some(Ipv4Addr::UNSPECIFIED), ..good },
            Settings { ipv6: "::ffff:192.0.2.2".parse().ok(), ..good },
            Settings { ipv6: "ff02::1".parse().ok(), ..good },
            Settings { mtu: 1279, ..good },
            Settings { mtu: 1441, ..good },
            Settings { stack: StackName::Mtcp, ..good },
        ] {
            assert!(check(&bad).is_err(), "{bad:?}");
        }
    }
}
