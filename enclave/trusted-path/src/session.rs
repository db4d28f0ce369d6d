//! A Noise session with the module, in frames of one size.
//!
//! One request is under way at a time, and only the reply under its counter opens. A counter is
//! spent when its request is sealed, so an old reply never answers a new request.

use snow::{Builder, StatelessTransportState};
use tunic_attest::X25519Key;
use zeroize::Zeroizing;

use crate::boot::ModuleKey;
use crate::crypto::Primitives;
use crate::fault::check;
use crate::{ClientKey, PathFault};

/// What the mailbox holds.
pub type Frame = [u8; 128];
/// What a request or a reply carries.
pub type Payload = Zeroizing<[u8; 96]>;

const PATTERN: &str = "Noise_IK_25519_AESGCM_SHA256";
const PROLOGUE: &[u8] = b"tunic-smm-v1";
const HEADER_LEN: usize = 16;

const HELLO: u8 = 1;
const WELCOME: u8 = 2;
const REQUEST: u8 = 3;
const REPLY: u8 = 4;
const ERROR: u8 = 255;

/// What the module said of a client when its session began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Welcome {
    /// The machine's owner, once one is enrolled.
    pub owner: Option<X25519Key>,
    /// Whether the client may use the keyboard and the serial port.
    pub has_console: bool,
}

/// An open session. Its methods take a function that carries a frame to the module and returns
/// whatever came back.
pub struct Session {
    /// What the module said of this client.
    pub welcome: Welcome,
    noise: StatelessTransportState,
    number: u32,
    next_counter: u64,
}

impl Session {
    /// Says hello. Only the holder of the module's key can make a welcome that passes.
    pub fn open(
        module: &ModuleKey,
        client: &ClientKey,
        carry: impl FnOnce(&Frame) -> Result<Frame, PathFault>,
    ) -> Result<Self, PathFault> {
        let mut hello = frame(HELLO, 0, 0);
        let mut begin = || -> Result<_, snow::Error> {
            let mut noise = Builder::with_resolver(PATTERN.parse()?, Box::new(Primitives))
                .prologue(PROLOGUE)?
                .local_private_key(&*client.0)?
                .remote_public_key(&module.0)?
                .build_initiator()?;
            noise.write_message(&[0; 16], &mut hello[HEADER_LEN..]).map(|_| noise)
        };
        let mut noise = begin().map_err(|_| PathFault::Cryptography)?;

        let answer = carry(&hello)?;
        let number = u32::from_le_bytes([answer[4], answer[5], answer[6], answer[7]]);
        let mut payload = [0; 64];
        let message = message_in(&answer, WELCOME, number, 0)?;
        noise.read_message(message, &mut payload).map_err(|_| PathFault::Forged)?;
        let owner = payload.first_chunk().filter(|key| **key != [0; 32]).copied().map(X25519Key);
        let welcome = Welcome { owner, has_console: payload[32] != 0 };
        let noise = noise.into_stateless_transport_mode().map_err(|_| PathFault::Forged)?;
        Ok(Self { welcome, noise, number, next_counter: 0 })
    }

    /// Seals the next request, and opens the reply to it and nothing else.
    pub fn ask(
        &mut self,
        payload: &Payload,
        carry: impl FnOnce(&Frame) -> Result<Frame, PathFault>,
    ) -> Result<Payload, PathFault> {
        let counter = self.next_counter;
        self.next_counter += 1;
        let mut request = frame(REQUEST, self.number, counter);
        let sealed = self.noise.write_message(counter, &**payload, &mut request[HEADER_LEN..]);
        sealed.map_err(|_| PathFault::Cryptography)?;

        let reply = carry(&request)?;
        let message = message_in(&reply, REPLY, self.number, counter)?;
        // With room for the tag, the library decrypts in place and leaves no copy behind.
        let mut opened = Zeroizing::new([0; size_of::<Frame>() - HEADER_LEN]);
        self.noise.read_message(counter, message, &mut *opened).map_err(|_| PathFault::Forged)?;
        opened.first_chunk().copied().map(Payload::new).ok_or(PathFault::Forged)
    }
}

fn frame(kind: u8, session: u32, counter: u64) -> Frame {
    let mut frame = [0; size_of::<Frame>()];
    frame[0] = kind;
    frame[4..8].copy_from_slice(&session.to_le_bytes());
    frame[8..HEADER_LEN].copy_from_slice(&counter.to_le_bytes());
    frame
}

/// The Noise message of a frame that has exactly the header that is due.
fn message_in(found: &Frame, kind: u8, session: u32, counter: u64) -> Result<&[u8], PathFault> {
    if found[0] == ERROR {
        return Err(PathFault::Dropped(match found[1] {
            2 => "it has no such session, perhaps because 32 newer ones displaced it",
            3 => "the counter was not the next",
            4 => "it was not authentic",
            5 => "the module has failed; reboot",
            _ => "it was malformed",
        }));
    }
    let (header, message) = found.split_at(HEADER_LEN);
    check(*header == frame(kind, session, counter)[..HEADER_LEN], PathFault::Forged)?;
    Ok(message)
}
