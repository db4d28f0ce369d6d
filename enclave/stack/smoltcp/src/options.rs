//! A socket's options, with Linux's defaults and ranges.
//!
//! Those without a method here are kept and have no effect.

use libc::{
    IP_BIND_ADDRESS_NO_PORT, IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, IPV6_V6ONLY, SO_KEEPALIVE,
    SO_RCVBUF, SO_SNDBUF, SOL_SOCKET, TCP_KEEPCNT, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_NODELAY,
};
use smoltcp::time::Duration;
use tunic_sockets_core::message::OPTIONS;

use crate::limits::BUFFER;

type Name = (i32, i32);

const RECEIVE_BUFFER: Name = (SOL_SOCKET, SO_RCVBUF);
const SEND_BUFFER: Name = (SOL_SOCKET, SO_SNDBUF);
const KEEP_IDLE: Name = (IPPROTO_TCP, TCP_KEEPIDLE);
const KEEP_INTERVAL: Name = (IPPROTO_TCP, TCP_KEEPINTVL);
const KEEP_COUNT: Name = (IPPROTO_TCP, TCP_KEEPCNT);
const V6_ONLY: Name = (IPPROTO_IPV6, IPV6_V6ONLY);
const SMALLEST_BUFFER: i32 = 4096;

pub struct Keepalive {
    pub idle: Duration,
    pub interval: Duration,
    pub probes: u32,
}

/// The values, in the order of [`OPTIONS`].
#[derive(Clone, Copy)]
pub struct Options([i32; OPTIONS.len()]);

impl Default for Options {
    fn default() -> Self {
        Self(OPTIONS.map(|name| match name {
            RECEIVE_BUFFER | SEND_BUFFER => BUFFER as i32,
            KEEP_IDLE => 7200,
            KEEP_INTERVAL => 75,
            KEEP_COUNT => 9,
            V6_ONLY => 1,
            _ => 0,
        }))
    }
}

#[inline]
fn index(name: Name) -> Option<usize> {
    OPTIONS.iter().position(|known| *known == name)
}

impl Options {
    #[inline]
    pub fn get(&self, name: Name) -> i32 {
        index(name).map_or(0, |at| self.0[at])
    }

    /// Ignores a value that Linux would refuse.
    pub fn set(&mut self, name: Name, value: i32) {
        let value = match name {
            RECEIVE_BUFFER | SEND_BUFFER => {
                value.saturating_mul(2).clamp(SMALLEST_BUFFER, BUFFER as i32)
            }
            KEEP_IDLE | KEEP_INTERVAL if (1..=32767).contains(&value) => value,
            KEEP_COUNT if (1..=127).contains(&value) => value,
            KEEP_IDLE | KEEP_INTERVAL | KEEP_COUNT | V6_ONLY => return,
            (IPPROTO_IP, libc::IP_TOS) => value & 0xff,
            _ => (value != 0).into(),
        };
        if let Some(at) = index(name) {
            self.0[at] = value;
        }
    }

    pub fn receive_buffer(&self) -> usize {
        self.get(RECEIVE_BUFFER) as usize
    }

    pub fn send_buffer(&self) -> usize {
        self.get(SEND_BUFFER) as usize
    }

    pub fn no_delay(&self) -> bool {
        self.get((IPPROTO_TCP, TCP_NODELAY)) != 0
    }

    pub fn binds_no_port(&self) -> bool {
        self.get((IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT)) != 0
    }

    pub fn keepalive(&self) -> Option<Keepalive> {
        (self.get((SOL_SOCKET, SO_KEEPALIVE)) != 0).then(|| Keepalive {
            idle: Duration::from_secs(self.get(KEEP_IDLE) as u64),
            interval: Duration::from_secs(self.get(KEEP_INTERVAL) as u64),
            probes: self.get(KEEP_COUNT) as u32,
        })
    }
}
