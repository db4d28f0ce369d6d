//! What a client asks of the untrusted daemon.

use std::time::Duration;

use crate::PathFault;

/// The machine around an enclave. Nothing that it returns is believed.
pub trait Host: Send {
    /// Has the daemon answer `call`, and waits at most `patience`.
    fn call(&mut self, call: Call, body: &[u8], patience: Duration) -> Result<Vec<u8>, PathFault>;

    /// A counter of nanoseconds.
    fn counter(&self) -> u64;

    /// Waits a little, before another attempt.
    fn pause(&mut self);
}

/// The first byte of a request to the daemon. Its body follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Quote PCR 2 over the body, a nonce. The answer is a [`crate::boot::BootReport`].
    Attest = 1,
    /// Put the body in the mailbox and raise an SMI. The answer is the module's frame.
    Frame,
    /// Send a datagram in place of any earlier one, and answer at once. The body is a 16-bit
    /// length, `HOST:PORT`, and a Roughtime request.
    AskTime,
    /// The answer is the datagram that has come back, or empty while there is none.
    CollectTime,
    /// Raise an SMI that does nothing.
    Ping,
}
