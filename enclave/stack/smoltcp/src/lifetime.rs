//! When a connection is given up. smoltcp keeps the timers for sending; these are the others.

use smoltcp::time::{Duration, Instant};

use crate::connection::{Connection, Owner};
use crate::limits::{CONNECT_TIMEOUT, HANDSHAKE_TIMEOUT, LINGER, SILENCE_TIMEOUT};

#[derive(Clone, Copy)]
pub enum Alarm {
    Probe,
    GiveUp,
}

impl Connection {
    /// What happens if the peer stays silent, and when.
    pub fn alarm(&self, now: Instant) -> Option<(Instant, Alarm)> {
        let heard = self.socket.last_heard().unwrap_or(now).max(self.progressed);
        let flight = self.socket.unacknowledged();
        let limit = match self.owner {
            Owner::HalfOpen => self.progressed + HANDSHAKE_TIMEOUT,
            // A peer that answers but takes nothing must not keep it alive.
            Owner::Orphan => self.progressed + LINGER,
            _ if !self.has_stood => self.progressed + CONNECT_TIMEOUT,
            _ if self.socket.send_queue() > 0 || flight.start != flight.end => {
                heard + SILENCE_TIMEOUT
            }
            _ => {
                let keepalive = self.options.keepalive()?;
                return Some(match self.probes {
                    None => (heard + keepalive.idle, Alarm::Probe),
                    Some((sent, last)) if sent < keepalive.probes => {
                        (last + keepalive.interval, Alarm::Probe)
                    }
                    Some((_, last)) => (last + keepalive.interval, Alarm::GiveUp),
                });
            }
        };
        Some((limit, Alarm::GiveUp))
    }

    /// Has one keepalive probe sent.
    pub fn probe(&mut self, now: Instant) {
        self.probes = Some((self.probes.map_or(1, |(sent, _)| sent + 1), now));
        // Turning smoltcp's keepalive on makes a probe due, and turning it off prevents a second.
        self.socket.set_keep_alive(Some(Duration::ZERO));
        self.socket.set_keep_alive(None);
    }
}
