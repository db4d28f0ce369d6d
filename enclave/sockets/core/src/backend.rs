//! The seam between the sockets that a program sees and whatever carries their traffic.

use crate::message::{Command, Event, Id};

/// A breach of the protocol. Nothing that the other side says afterwards has a meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// A counter in shared memory is one that its owner cannot have written.
    #[error("a ring's counter is out of range")]
    Counter,
    /// A frame is too long, damaged, out of place or of no known kind.
    #[error("a frame is damaged")]
    Frame,
    /// A batch is not the next one that the other enclave has sealed.
    #[error("a sealed batch does not open")]
    Seal,
    /// The other side acknowledges data but leaves it in the ring.
    #[error("the other side has stopped reading its ring")]
    Backlog,
    /// More data or connections than the receiver has room for.
    #[error("a socket's window is exceeded")]
    Window,
    /// An acknowledgement of more than was sent.
    #[error("more bytes are acknowledged than were sent")]
    Acknowledgement,
    /// An event that the socket's kind or state rules out.
    #[error("an event does not fit its socket's state")]
    State,
    /// An address of another family than the socket's.
    #[error("an address does not fit its socket")]
    Address,
    /// A new connection under an id that is not new.
    #[error("a socket id is used twice")]
    Id,
}

/// Carries out commands in order, and reports what happens. Neither call waits.
pub trait Backend {
    /// Takes a command and its payload. The windows bound how much can be waiting.
    fn submit(&mut self, id: Id, command: &Command, payload: &[u8]);

    /// Starts a batch: fixes the events that [`Self::next`] yields, so that a batch has an end.
    fn refresh(&mut self) -> Result<(), Fault>;

    /// The batch's next event. Its payload replaces the content of `payload`.
    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault>;
}
