//! The shared memory between an enclave and its helper: a ring each way, and who is asleep.
//!
//! Beyond what `ring` withstands, a hostile host can:
//! - Fake or hide a side's sleep. That costs a needless wake-up, or a delay that it could cause
//!   anyway; no sleep lasts longer than [`MAX_SLEEP_MS`].
//! - Leave its ring unread. What does not fit waits in private memory, up to a limit.
//! - Name any port for the wake-up socket. That socket carries only zeros, to loopback.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message::{Command, Event, Id};
use crate::ring::{self, MAX_MESSAGE, Reader, Ring, Writer};
use crate::{Backend, Fault};

/// The longest sleep of either side.
pub const MAX_SLEEP_MS: i32 = 1000;
/// How long a side sleeps while it waits for room in its ring.
const BACKLOG_SLEEP_MS: i32 = 1;
/// More than the windows let an honest peer cause.
const MAX_BACKLOG: usize = 512 << 20;
/// What a frame in the backlog counts beyond its payload.
const FRAME_COST: usize = 128;

/// Changes with the layout, or with a message that exists.
const VERSION: u64 = u64::from_le_bytes(*b"tunicio1");
/// Rises with each message that is added, at the end of its list. A node keeps its image until it
/// hands over, so a helper serves enclaves of earlier revisions too.
const REVISION: u64 = 1;

/// One side's part of the memory. Only that side writes it, but for `sleep` and the read counter.
#[repr(C)]
struct Half {
    version: AtomicU64,
    port: AtomicU64,
    sleep: AtomicU64,
    pulse: AtomicU64,
    revision: AtomicU64,
    _rest_of_cache_line: [AtomicU64; 3],
    ring: [AtomicU64; ring::WORDS],
}

/// All of the shared memory. It starts as zeros, and any content is a valid value.
#[repr(C, align(4096))]
pub struct Memory {
    enclave: Half,
    helper: Half,
}

/// Beats before each of the helper's batches. It may have any value.
#[derive(Clone, Copy)]
pub struct Pulse<'m>(&'m AtomicU64);

impl Pulse<'_> {
    /// Differs from one beat to the next.
    #[inline]
    pub fn beat(self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Whether the next beat is due within a tick of the kernel's.
    #[inline]
    pub fn is_quick(self) -> bool {
        self.beat() & 1 == 1
    }
}

/// How much it takes to wake a side, and how much reason a message gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The message only updates the books.
    Low = 1,
    /// Somebody may be waiting for it.
    High = 2,
    /// Its sender has gone to sleep since, so the batch will not grow.
    Last = 3,
}

/// What a channel can carry.
pub trait Message: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Message for T {}

/// One end, which sends `S` and receives `R`.
pub struct Channel<'m, S, R> {
    ours: &'m Half,
    theirs: &'m Half,
    writer: Writer<'m>,
    reader: Reader<'m>,
    backlog: VecDeque<(Vec<u8>, Vec<u8>)>,
    backlog_size: usize,
    /// The highest urgency among what the other side has not been woken for.
    unannounced: Option<Urgency>,
    fault: Option<Fault>,
    message: Vec<u8>,
    direction: PhantomData<fn(S) -> R>,
}

/// The enclave's end.
pub type EnclaveEnd<'m> = Channel<'m, Command, Event>;
/// The helper's end.
pub type HelperEnd<'m> = Channel<'m, Event, Command>;

impl<'m> EnclaveEnd<'m> {
    /// The helper's pulse, which any thread may feel.
    pub fn pulse(&self) -> Pulse<'m> {
        Pulse(&self.theirs.pulse)
    }
}

#[cfg(feature = "helper")]
impl HelperEnd<'_> {
    /// Whether the enclave is at work, or has been rung for.
    pub fn is_peer_awake(&self) -> bool {
        self.theirs.sleep.load(Relaxed) == 0
    }

    /// Names the present batch, and says whether the next follows within a tick of the kernel's.
    pub fn beat(&self, batch: u64, is_quick: bool) {
        self.ours.pulse.store(batch << 1 | u64::from(is_quick), Relaxed);
    }
}

impl<'m, S: Message, R: Message> Channel<'m, S, R> {
    /// Takes the program's end of fresh memory.
    pub fn enclave(memory: &'m Memory) -> Self {
        Self::new(&memory.enclave, &memory.helper)
    }

    /// Takes the other end, which is a helper's or a stack's.
    pub fn helper(memory: &'m Memory) -> Self {
        Self::new(&memory.helper, &memory.enclave)
    }

    fn new(ours: &'m Half, theirs: &'m Half) -> Self {
        Self {
            ours,
            theirs,
            writer: Writer::new(Ring(&ours.ring)),
            reader: Reader::new(Ring(&theirs.ring)),
            backlog: VecDeque::new(),
            backlog_size: 0,
            unannounced: None,
            fault: None,
            message: Vec::new(),
            direction: PhantomData,
        }
    }

    /// Names our end of the wake-up socket.
    pub fn introduce(&self, port: u16) {
        self.ours.revision.store(REVISION, SeqCst);
        self.ours.port.store(port.into(), SeqCst);
        self.ours.version.store(VERSION, SeqCst);
    }

    /// Whether the other side knows all of our messages.
    pub fn is_peer_current(&self) -> bool {
        self.theirs.revision.load(Relaxed) >= REVISION
    }

    /// The other end of the wake-up socket, if a side of our version has named one.
    pub fn peer_port(&self) -> Option<u16> {
        (self.theirs.version.load(SeqCst) == VERSION).then_some(())?;
        self.theirs.port.load(SeqCst).try_into().ok()
    }

    /// Sends a message. A fault shows at the next [`Self::start_batch`].
    pub fn send(&mut self, id: Id, message: &S, payload: &[u8], urgency: Urgency) {
        if let Err(fault) = self.try_send(id, message, payload) {
            self.fault = Some(fault);
        }
        self.unannounced = self.unannounced.max(Some(urgency));
    }

    fn try_send(&mut self, id: Id, message: &S, payload: &[u8]) -> Result<(), Fault> {
        let mut buffer = [0; MAX_MESSAGE];
        let message = postcard::to_slice(&(id, message), &mut buffer).map_err(|_| Fault::Frame)?;
        self.flush()?;
        if self.backlog.is_empty() && self.writer.write(message, payload)? {
            return Ok(());
        }
        if self.backlog_size > MAX_BACKLOG {
            return Err(Fault::Backlog);
        }
        self.backlog_size += FRAME_COST + payload.len();
        self.backlog.push_back((message.into(), payload.into()));
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Fault> {
        while let Some((message, payload)) = self.backlog.front() {
            if !self.writer.write(message, payload)? {
                break;
            }
            self.backlog_size -= FRAME_COST + payload.len();
            self.backlog.pop_front();
        }
        Ok(())
    }

    /// Whether messages are waiting for room in the ring.
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Fixes what [`Self::receive`] yields next. `true` if that is anything.
    pub fn start_batch(&mut self) -> Result<bool, Fault> {
        self.fault.map_or(Ok(()), Err)?;
        if self.has_backlog() {
            self.unannounced = Some(Urgency::High);
            self.flush()?;
        }
        self.reader.refresh()
    }

    /// The batch's next message. Its payload replaces the content of `payload`.
    pub fn receive(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, R)>, Fault> {
        if !self.reader.read(&mut self.message, payload)? {
            return Ok(None);
        }
        match postcard::take_from_bytes(&self.message) {
            Ok((message, [])) => Ok(Some(message)),
            _ => Err(Fault::Frame),
        }
    }

    /// Whether the caller must now wake the other side for what was sent with `least` urgency or
    /// more. It says so once for each sleep.
    pub fn must_wake_peer(&mut self, least: Urgency) -> bool {
        let Some(urgency) = self.unannounced.filter(|urgency| *urgency >= least) else {
            return false;
        };
        // Pairs with the fence in `fall_asleep`: they see our frame, or we see their flag.
        fence(SeqCst);
        let wish = self.theirs.sleep.load(Relaxed);
        let must = (1..=urgency as u64).contains(&wish);
        if must {
            self.theirs.sleep.store(0, Relaxed);
        }
        // A side that waits for the whole batch is still to be woken after `conclude`.
        if must || wish != Urgency::Last as u64 {
            self.unannounced = None;
        }
        must
    }

    /// Says that nothing more is sent before a sleep.
    pub fn conclude(&mut self) {
        self.unannounced =
            self.unannounced.map(|it| if it > Urgency::Low { Urgency::Last } else { it });
    }

    /// Asks to be woken for messages of `least` urgency or more, and returns for how many
    /// milliseconds the caller may sleep.
    pub fn fall_asleep(&mut self, least: Urgency) -> Result<i32, Fault> {
        // These mend a counter that was overwritten with an older value.
        self.writer.publish();
        self.reader.publish();
        self.ours.sleep.store(least as u64, Relaxed);
        fence(SeqCst);
        Ok(match (self.reader.refresh()?, self.has_backlog()) {
            (true, _) => 0,
            (false, true) => BACKLOG_SLEEP_MS,
            (false, false) => MAX_SLEEP_MS,
        })
    }

    /// Says that we need no wake-up.
    pub fn wake_up(&self) {
        self.ours.sleep.store(0, Relaxed);
    }
}

impl Backend for EnclaveEnd<'_> {
    fn submit(&mut self, id: Id, command: &Command, payload: &[u8]) {
        // Another command follows these, or they matter only to a helper that asks to hear of them.
        use Command::{Consumed, Open, SetOption, Source};
        let can_wait = matches!(command, Open(..) | SetOption(..) | Source(_) | Consumed(_));
        self.send(id, command, payload, if can_wait { Urgency::Low } else { Urgency::High });
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        self.start_batch().map(drop)
    }

    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        self.receive(payload)
    }
}

#[cfg(test)]
pub(crate) mod tests;
