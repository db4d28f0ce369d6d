//! WireGuard with one peer, the gateway. The protocol is boringtun's; nothing here does I/O.
//!
//! A hostile host can:
//! - Forge, alter, replay or reorder messages. Only those that the gateway has sealed yield a
//!   packet, each once.
//! - Send handshakes to cost us time. Beyond ten a second they need a cookie, which keeps out those
//!   who only forge the gateway's address. The host can read cookies, so there is a hard limit too.
//! - Replay the gateway's handshakes to a node that has restarted, and so cannot tell. Keys that
//!   we have not asked for count only once the gateway has used them.
//! - Set the clock. Nonces are counters, and each session's keys come from fresh randomness, so no
//!   time can make either repeat. A clock that stands still only keeps a key in use for longer.
//! - See the length and the time of each message. Padding to 16 bytes hides little of that.
//!
//! The gateway is trusted with headers, but may not pose as loopback or as the node itself.

#![forbid(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use boringtun::noise::errors::WireGuardError;
use boringtun::noise::{Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};
use tunic_sockets_core::join::Settings;
use tunic_stack_core::packets::{MAX_PACKET, Port};
use tunic_stack_core::settings::is_unicast;
use tunic_stack_core::wire::{DropReason, Encapsulation, SESSION_LIFETIME};

/// Keeps a way open through firewalls and NAT, and tells the gateway where we are.
const KEEPALIVE_SECONDS: u16 = 25;
/// The protocol renews keys after 120 seconds, but only while there is traffic. An idle node
/// renews them a little later, so that it can always be reached.
const RENEW_AFTER: Duration = Duration::from_secs(130);
/// The most handshake messages between two ticks that may cost a key exchange.
const MOST_EXCHANGES: u32 = 20;
/// What a packet's length is rounded up to.
const PADDING: usize = 16;

/// The first word of each message.
const INITIATION: &[u8] = &[1, 0, 0, 0];
const RESPONSE: &[u8] = &[2, 0, 0, 0];
const COOKIE_REPLY: &[u8] = &[3, 0, 0, 0];
const DATA: &[u8] = &[4, 0, 0, 0];

/// Stands for the sender in cookies. Every cookie goes to the gateway, so one address will do.
const SENDER: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// The public key that goes with a private one.
pub fn public_key(secret: &[u8; 32]) -> [u8; 32] {
    PublicKey::from(&StaticSecret::from(*secret)).to_bytes()
}

/// Sets the clock that boringtun reads on this thread. Left to itself it would read the system's,
/// and panic when that goes back, as every clock can under Gramine.
fn set_time(now: Duration) {
    mock_instant::MockClock::set_time(now);
}

/// The node's end of the tunnel.
pub struct WireGuard {
    noise: Tunn,
    addresses: Vec<IpAddr>,
    established: Option<Duration>,
    /// Our index for the last keys that we have agreed to and not seen in use, and when that was.
    answered: Option<([u8; 4], Duration)>,
    exchanges: u32,
    handshakes: u64,
    buffer: [u8; MAX_PACKET],
}

impl WireGuard {
    /// A tunnel whose time starts at zero. This reads the date once, for the stamps by which the
    /// gateway tells our handshakes from replays. `None` if the gateway's key is of low order.
    pub fn new(secret: &[u8; 32], settings: &Settings) -> Option<Self> {
        let (secret, gateway) = (StaticSecret::from(*secret), settings.gateway_key.into());
        secret.diffie_hellman(&gateway).was_contributory().then_some(())?;
        set_time(Duration::ZERO);
        Some(Self {
            noise: Tunn::new(secret, gateway, None, Some(KEEPALIVE_SECONDS), 0, None),
            addresses: settings.addresses().collect(),
            established: None,
            answered: None,
            exchanges: 0,
            handshakes: 0,
            buffer: [0; MAX_PACKET],
        })
    }
}

/// The index of a message's session: the sender's in a handshake, and the receiver's in data.
fn index(message: &[u8]) -> [u8; 4] {
    std::array::from_fn(|at| message.get(4 + at).copied().unwrap_or(0))
}

fn send(result: TunnResult, port: &mut Port) {
    if let TunnResult::WriteToNetwork(message) = result {
        port.send(message);
    }
}

fn refusal(error: WireGuardError, message: &[u8]) -> DropReason {
    use WireGuardError::*;
    match error {
        _ if ![INITIATION, RESPONSE, COOKIE_REPLY, DATA].iter().any(|t| message.starts_with(t)) => {
            DropReason::Plain
        }
        DuplicateCounter | InvalidCounter | WrongTai64nTimestamp | UnexpectedPacket => {
            DropReason::Replayed
        }
        InvalidAeadTag | InvalidMac | WrongKey | WrongIndex | NoCurrentSession => {
            DropReason::Altered
        }
        _ => DropReason::Malformed,
    }
}

impl Encapsulation for WireGuard {
    fn tick(&mut self, now: Duration, port: &mut Port) {
        set_time(now);
        send(self.noise.update_timers(&mut self.buffer), port);
        let has_keys = self.noise.time_since_last_handshake().is_some();
        self.established.take_if(|since| !has_keys || now - *since >= SESSION_LIFETIME);
        self.exchanges = 0;
        if self.established.is_none_or(|since| now - since >= RENEW_AFTER) {
            // This does nothing while a handshake is under way, which the timers repeat.
            send(self.noise.format_handshake_initiation(&mut self.buffer, false), port);
        }
    }

    fn open<'a>(
        &'a mut self,
        now: Duration,
        message: &'a [u8],
        port: &mut Port,
    ) -> Result<Option<&'a [u8]>, DropReason> {
        // boringtun panics at a message that is longer than the buffer.
        if !(1..=MAX_PACKET).contains(&message.len()) {
            return Err(DropReason::Malformed);
        }
        let is_handshake = message.starts_with(INITIATION) || message.starts_with(RESPONSE);
        if is_handshake && self.exchanges >= MOST_EXCHANGES {
            return Err(DropReason::Throttled);
        }
        set_time(now);
        let (packet, source) = match self.noise.decapsulate(Some(SENDER), message, &mut self.buffer)
        {
            TunnResult::WriteToTunnelV4(packet, source) => (&*packet, Some(source.into())),
            TunnResult::WriteToTunnelV6(packet, source) => (&*packet, Some(source.into())),
            TunnResult::Done => (&[][..], None),
            TunnResult::Err(error) => {
                use WireGuardError::{InvalidMac, InvalidPacket};
                let was_cheap = !is_handshake || matches!(error, InvalidMac | InvalidPacket);
                self.exchanges += u32::from(!was_cheap);
                return Err(refusal(error, message));
            }
            TunnResult::WriteToNetwork(reply) => {
                port.send(reply);
                if reply.starts_with(COOKIE_REPLY) {
                    port.publish();
                    return Err(DropReason::Throttled);
                } else if reply.starts_with(RESPONSE) {
                    self.answered = Some((index(reply), now));
                } else {
                    self.established = Some(now);
                    self.handshakes += 1;
                }
                self.exchanges += 1;
                return Ok(None);
            }
        };
        let is_used =
            |(ours, _): &mut ([u8; 4], _)| message.starts_with(DATA) && index(message) == *ours;
        if let Some((_, since)) = self.answered.take_if(is_used) {
            self.established = self.established.max(Some(since));
            self.handshakes += 1;
        }
        let Some(source) = source else { return Ok(None) };
        let is_for_us = Tunn::dst_address(packet).is_some_and(|to| self.addresses.contains(&to));
        let is_from_a_peer = is_unicast(source) && !self.addresses.contains(&source);
        if is_for_us && is_from_a_peer { Ok(Some(packet)) } else { Err(DropReason::Misaddressed) }
    }

    fn seal(&mut self, buffer: &mut [u8], len: usize, port: &mut Port) {
        if self.established.is_some() {
            let padded = len.next_multiple_of(PADDING).min(buffer.len());
            buffer[len..padded].fill(0);
            send(self.noise.encapsulate(&buffer[..padded], &mut self.buffer), port);
        }
    }

    fn established(&self) -> Option<Duration> {
        self.established
    }

    fn handshakes(&self) -> u64 {
        self.handshakes
    }
}
