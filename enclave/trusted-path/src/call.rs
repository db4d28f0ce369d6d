//! What a client asks of the untrusted daemon.

use std::time::Duration;

use tunic_attest::Reader;

use crate::Fault;
use crate::session::Frame;

/// The machine around an enclave. Nothing that it returns is believed.
pub trait Host: Send {
    /// Has the daemon answer `call`, and waits at most `patience`.
    fn call(&mut self, call: &Call, patience: Duration) -> Result<Vec<u8>, Fault>;

    /// A counter of nanoseconds.
    fn counter(&self) -> u64;

    /// Waits a little, before another attempt.
    fn pause(&mut self);
}

/// One request to the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call<'a> {
    /// Quote PCR 2 over this nonce. The answer is a [`crate::boot::BootReport`].
    Attest([u8; 32]),
    /// Put this in the mailbox and raise an SMI. The answer is the module's frame.
    Frame(Frame),
    /// Send this datagram, and answer at once. It replaces any earlier one.
    AskTime {
        /// `HOST:PORT`.
        address: &'a str,
        /// A Roughtime request.
        packet: &'a [u8],
    },
    /// The answer is the datagram that has come back, or empty while there is none.
    CollectTime,
    /// Raise an SMI that does nothing.
    Ping,
}

impl<'a> Call<'a> {
    /// The call as the daemon reads it.
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Attest(nonce) => [&[1], &nonce[..]].concat(),
            Self::Frame(frame) => [&[2], &frame[..]].concat(),
            Self::AskTime { address, packet } => {
                let len = (address.len() as u16).to_be_bytes();
                [&[3], &len[..], address.as_bytes(), packet].concat()
            }
            Self::CollectTime => vec![4],
            Self::Ping => vec![5],
        }
    }

    /// The reverse.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        Some(match bytes.split_first()? {
            (1, nonce) => Self::Attest(nonce.try_into().ok()?),
            (2, frame) => Self::Frame(frame.try_into().ok()?),
            (3, rest) => {
                let mut reader = Reader(rest);
                let address = std::str::from_utf8(reader.counted()?).ok()?;
                Self::AskTime { address, packet: reader.0 }
            }
            (4, []) => Self::CollectTime,
            (5, []) => Self::Ping,
            _ => return None,
        })
    }
}
