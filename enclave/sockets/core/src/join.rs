//! How a program puts its socket layer on secureTCP. The layer is another library, so the two meet
//! at C functions that the program finds by name.

use std::ffi::{CStr, c_char};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// The name of the layer's [`Join`].
pub const JOIN: &CStr = c"tunic_tunnel_join";

/// Joins the tunnel for good, with an X25519 private key and what [`Settings::encode`] gave.
/// Returns null, or a static sentence that says why not.
pub type Join =
    unsafe extern "C" fn(secret: *const [u8; 32], settings: *const u8, len: usize) -> *const c_char;

/// The name of the layer's [`Counters`].
pub const COUNTERS: &CStr = c"tunic_tunnel_counters";

/// Writes as many whole lines of `name value` as fit, and returns their length. The values are
/// exact, so the caller must coarsen what it lets out of the enclave.
pub type Counters = unsafe extern "C" fn(to: *mut u8, room: usize) -> usize;

/// From IPv6's least to what fits into 1500 bytes with WireGuard, UDP and IPv4 around it.
pub const MTUS: RangeInclusive<u16> = 1280..=1440;
/// WireGuard's own default, which leaves room for IPv6 around it.
pub const DEFAULT_MTU: u16 = 1420;

/// A TCP/IP stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StackName {
    /// The stack that every build has.
    #[default]
    Smoltcp,
    /// TCP over IPv4 only, in a build that was given `MTCP_DIR`.
    Mtcp,
}

/// The public part of what the layer needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The gateway's WireGuard key.
    pub gateway_key: [u8; 32],
    /// The IPv4 address inside the tunnel.
    pub ipv4: Option<Ipv4Addr>,
    /// The IPv6 address inside the tunnel.
    pub ipv6: Option<Ipv6Addr>,
    /// The longest IP packet inside the tunnel, within [`MTUS`].
    pub mtu: u16,
    /// What speaks TCP.
    pub stack: StackName,
}

/// Whether one machine on a network can have this address.
pub fn is_unicast(address: IpAddr) -> bool {
    let is_special = match address {
        IpAddr::V4(v4) => v4.is_broadcast() || v4.octets()[0] == 0,
        IpAddr::V6(v6) => v6.is_unspecified() || v6.to_ipv4_mapped().is_some(),
    };
    !(is_special || address.is_loopback() || address.is_multicast())
}

impl Settings {
    /// The addresses inside the tunnel.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        [self.ipv4.map(IpAddr::V4), self.ipv6.map(IpAddr::V6)].into_iter().flatten()
    }

    /// Says what is wrong with settings that no layer would take.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.addresses().next().is_none() {
            Err("the tunnel needs an inner IPv4 or IPv6 address")
        } else if !self.addresses().all(is_unicast) {
            Err("an inner address must not be loopback, multicast, broadcast or a wildcard")
        } else if !MTUS.contains(&self.mtu) {
            Err("the tunnel's MTU must be from 1280 to 1440")
        } else if self.stack == StackName::Mtcp && self.ipv6.is_some() {
            Err("mTCP has no IPv6: remove the inner IPv6 address, or use smoltcp")
        } else {
            Ok(())
        }
    }

    /// The form that [`Join`] takes.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_slice(self, &mut [0; 128]).map(|bytes| bytes.to_vec()).unwrap_or_default()
    }

    /// The reverse of [`Self::encode`], for settings that pass [`Self::check`].
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (settings, rest): (Self, _) = postcard::take_from_bytes(bytes).ok()?;
        (rest.is_empty() && settings.check().is_ok()).then_some(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sound_settings_cross_to_the_layer() {
        let good = Settings {
            gateway_key: [7; 32],
            ipv4: "192.0.2.2".parse().ok(),
            ipv6: "2001:db8::2".parse().ok(),
            mtu: DEFAULT_MTU,
            stack: StackName::Smoltcp,
        };
        assert_eq!(Settings::decode(&good.encode()), Some(good.clone()));
        assert_eq!(Settings::decode(&[good.encode(), vec![0]].concat()), None);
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
            assert_eq!(Settings::decode(&bad.encode()), None, "{bad:?}");
        }
    }
}
