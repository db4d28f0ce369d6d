//! How a program joins secureTCP: what its node asks of the socket layer, and what the layer and
//! the stack's enclave say to each other.

use std::ffi::{c_int, c_ulong};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::{Command, Event, Id};

/// The layer is another library, and takes a [`Request`] as an `ioctl` with this descriptor and
/// this number. Without the layer, that call fails.
pub const IOCTL: (c_int, c_ulong) = (-1, 0x7475_6e69);

/// What each of two enclaves says in order to attest itself to the other.
pub type Greeting = [u8; 464];

/// Reads the program's monotonic clock, in nanoseconds. That is the trusted clock if it is on.
pub type ReadClock = extern "C" fn() -> u64;

/// From a node to its layer. The layer stops a program for which it cannot do the first two.
#[repr(C)]
pub enum Request<'a> {
    /// Passes a greeting to the stack, and replaces it with the stack's.
    Greet(&'a mut Greeting),
    /// Hands all but loopback and paths to the stack that was greeted, for good.
    Join {
        /// What the two enclaves have agreed on.
        link_key: &'a [u8; 16],
        /// A [`Setup`] in JSON.
        setup: *const u8,
        /// Its length.
        len: usize,
        /// The clock that the stack is to follow.
        clock: ReadClock,
    },
    /// Fetches the stack's newest totals. They are exact, so the caller must coarsen what it lets
    /// out of the enclave.
    Count(&'a mut Totals),
}

/// From the layer to the stack.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToStack {
    /// The first message. Its payload is a [`Setup`] in JSON.
    Join,
    /// A reading of the program's clock, which asks for [`FromStack::Totals`].
    Beat(u64),
    /// As to the helper.
    Command(Id, Command),
}

/// From the stack to the layer.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromStack {
    /// The reply to [`ToStack::Beat`].
    Totals(Totals),
    /// As from the helper.
    Event(Id, Event),
}

/// The exit status of a stack that refuses its settings. Gramine's own failures have 1.
pub const REFUSED: u8 = 78;

/// All that a stack knows of its node.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The node's private WireGuard key.
    pub tunnel_key: [u8; 32],
    /// The rest.
    pub settings: Settings,
}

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

/// What the operator says of the tunnel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The gateway's WireGuard key.
    pub gateway_key: [u8; 32],
    /// The IPv4 address inside the tunnel.
    pub ipv4: Option<Ipv4Addr>,
    /// The IPv6 address inside the tunnel.
    pub ipv6: Option<Ipv6Addr>,
    /// The longest IP packet inside the tunnel.
    pub mtu: u16,
    /// What speaks TCP.
    pub stack: StackName,
}

impl Settings {
    /// The addresses inside the tunnel.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        [self.ipv4.map(IpAddr::V4), self.ipv6.map(IpAddr::V6)].into_iter().flatten()
    }
}

/// Why the tunnel drops a message from the forwarder.
pub const DROP_REASONS: [&str; 6] =
    ["altered", "replayed", "plain", "malformed", "misaddressed", "throttled"];

/// How the tunnel fares. Nothing here concerns any one connection.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[repr(C)]
pub struct Totals {
    /// When the keys in use expire, on the program's clock. Zero without keys.
    pub session_end: u64,
    /// Handshakes with the gateway.
    pub handshakes: u64,
    /// Messages that were dropped, for each of [`DROP_REASONS`].
    pub dropped: [u64; DROP_REASONS.len()],
    /// What has happened inside the tunnel.
    pub stack: Counters,
}

/// The totals of a TCP/IP stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Counters {
    /// TCP connections now, including those that the program has closed or not yet accepted.
    pub connections: u64,
    /// Bytes that their buffers take now.
    pub buffer_bytes: u64,
    /// Packets that were damaged, misaddressed or of a kind that the stack does not speak.
    pub dropped_packets: u64,
    /// Times that a connection has had to send something again.
    pub retransmissions: u64,
    /// Handshakes that were answered with a SYN cookie, because too many were half open.
    pub syn_cookies: u64,
}
