//! A [`Channel`] between two enclaves, whose messages travel in sealed batches.
//!
//! Beyond what `channel` withstands, a hostile host can:
//! - Read the memory. It holds only ciphertext, in lengths that are multiples of [`PADDING`].
//! - Change a batch while it is opened. Only a private copy is opened.
//! - Forge, alter, drop, repeat, reorder or reflect batches. A batch's nonce is its direction and
//!   its number, and the key is new in each run, so any but the next is a [`Fault`].

use std::marker::PhantomData;

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, MAX_TAG_LEN, Nonce, UnboundKey};

use crate::Fault;
use crate::channel::{Channel, Message, Urgency};
use crate::message::{MAX_PAYLOAD, NO_SOCKET};
use crate::ring::MAX_MESSAGE;

/// This is more than a message and a tag, so neither an address nor a port shows in a length.
pub(crate) const PADDING: usize = 1 << 10;

/// Carries ciphertext only.
pub type RawChannel<'m> = Channel<'m, (), ()>;

/// One end, which sends `S` and receives `R`.
///
/// A batch is a series of `Some((message, length))`, each followed by its payload. Zeros fill it
/// up, and the first reads as `None`.
pub struct Sealed<'m, S, R> {
    /// For batches, sleep and wake-ups.
    pub channel: RawChannel<'m>,
    key: LessSafeKey,
    /// The next nonces.
    sealing: u128,
    opening: u128,
    outgoing: Vec<u8>,
    urgency: Option<Urgency>,
    incoming: Vec<u8>,
    taken: usize,
    direction: PhantomData<fn(S) -> R>,
}

fn next_nonce(counter: &mut u128) -> Nonce {
    *counter += 1;
    Nonce::assume_unique_for_key(std::array::from_fn(|at| counter.to_le_bytes()[at]))
}

impl<'m, S: Message, R: Message> Sealed<'m, S, R> {
    /// `key` must serve no other channel. The two ends differ in `is_stack`.
    pub fn new(channel: RawChannel<'m>, key: &[u8; 16], is_stack: bool) -> Result<Self, Fault> {
        Ok(Self {
            channel,
            key: LessSafeKey::new(UnboundKey::new(&AES_128_GCM, key).map_err(|_| Fault::Seal)?),
            sealing: u128::from(is_stack) << 95,
            opening: u128::from(!is_stack) << 95,
            outgoing: Vec::new(),
            urgency: None,
            incoming: Vec::new(),
            taken: 0,
            direction: PhantomData,
        })
    }

    /// Adds a message to the batch, which it seals first if that is full.
    pub fn send(&mut self, message: &S, payload: &[u8], urgency: Urgency) -> Result<(), Fault> {
        if self.outgoing.len() + payload.len() > MAX_PAYLOAD {
            self.seal()?;
        }
        let mut buffer = [0; MAX_MESSAGE];
        let head = postcard::to_slice(&Some((message, payload.len())), &mut buffer);
        self.outgoing.extend_from_slice(head.map_err(|_| Fault::Frame)?);
        self.outgoing.extend_from_slice(payload);
        self.urgency = self.urgency.max(Some(urgency));
        Ok(())
    }

    /// Passes the batch on, unless it is empty.
    pub fn seal(&mut self) -> Result<(), Fault> {
        let Some(urgency) = self.urgency.take() else { return Ok(()) };
        let padded = (self.outgoing.len() + MAX_TAG_LEN).next_multiple_of(PADDING);
        self.outgoing.resize(padded - MAX_TAG_LEN, 0);
        let nonce = next_nonce(&mut self.sealing);
        let sealed = self.key.seal_in_place_append_tag(nonce, Aad::empty(), &mut self.outgoing);
        sealed.map_err(|_| Fault::Seal)?;
        self.channel.send(NO_SOCKET, &(), &self.outgoing, urgency);
        self.outgoing.clear();
        Ok(())
    }

    /// The next message and its payload, of those that [`Channel::start_batch`] has found.
    pub fn receive(&mut self) -> Result<Option<(R, &[u8])>, Fault> {
        while self.incoming.get(self.taken).is_none_or(|&first| first == 0) {
            if self.channel.receive(&mut self.incoming)?.is_none() {
                return Ok(None);
            }
            let nonce = next_nonce(&mut self.opening);
            let opened = self.key.open_in_place(nonce, Aad::empty(), &mut self.incoming);
            let len = opened.map_err(|_| Fault::Seal)?.len();
            self.incoming.truncate(len);
            self.taken = 0;
        }
        let Ok((Some((message, len)), rest)) =
            postcard::take_from_bytes(&self.incoming[self.taken..])
        else {
            return Err(Fault::Frame);
        };
        let (payload, rest) = rest.split_at_checked(len).ok_or(Fault::Frame)?;
        self.taken = self.incoming.len() - rest.len();
        Ok(Some((message, payload)))
    }
}

#[cfg(test)]
mod tests;
