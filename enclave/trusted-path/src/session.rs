//! A Noise session with the module, in frames of one size.
//!
//! One request is under way at a time, and only the reply under its counter opens. A counter is
//! spent when its request is sealed, so an old reply never answers a new request.

use snow::{Builder, HandshakeState, StatelessTransportState};
use tunic_attest::{Reader, X25519Key};
use zeroize::Zeroizing;

use crate::boot::ModuleKey;
use crate::crypto::Primitives;
use crate::fault::check;
use crate::{ClientKey, Fault};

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
pub struct Standing {
    /// The machine's owner, once one is enrolled.
    pub owner: Option<X25519Key>,
    /// Whether the client may use the keyboard and the serial port.
    pub has_console: bool,
}

/// A session that awaits its welcome.
pub struct Handshake(HandshakeState);

/// An open session.
pub struct Session {
    /// The client's standing.
    pub standing: Standing,
    noise: StatelessTransportState,
    number: u32,
    next_counter: u64,
}

/// A request that awaits its reply.
pub struct Pending<'a> {
    session: &'a Session,
    counter: u64,
}

impl Handshake {
    /// Returns the hello too.
    pub fn begin(module: &ModuleKey, client: &ClientKey) -> Result<(Self, Frame), Fault> {
        let begin = || -> Result<_, snow::Error> {
            let mut noise = Builder::with_resolver(PATTERN.parse()?, Box::new(Primitives))
                .prologue(PROLOGUE)?
                .local_private_key(&*client.0)?
                .remote_public_key(&module.0)?
                .build_initiator()?;
            let mut hello = frame(HELLO, 0, 0);
            noise.write_message(&[0; 16], &mut hello[HEADER_LEN..])?;
            Ok((Self(noise), hello))
        };
        begin().map_err(|_| Fault::Cryptography)
    }

    /// Only the holder of the module's key can have made a welcome that passes.
    pub fn finish(mut self, welcome: &Frame) -> Result<Session, Fault> {
        let number = u32::from_le_bytes([welcome[4], welcome[5], welcome[6], welcome[7]]);
        let mut payload = [0; 64];
        let message = message_in(welcome, WELCOME, number, 0)?;
        self.0.read_message(message, &mut payload).map_err(|_| Fault::Forged)?;
        let mut reader = Reader(&payload);
        let standing = Standing {
            owner: reader.array().filter(|key| *key != [0; 32]).map(X25519Key),
            has_console: reader.byte() != Some(0),
        };
        let noise = self.0.into_stateless_transport_mode().map_err(|_| Fault::Forged)?;
        Ok(Session { standing, noise, number, next_counter: 0 })
    }
}

impl Session {
    /// Seals the next request.
    pub fn seal(&mut self, payload: &Payload) -> Result<(Pending<'_>, Frame), Fault> {
        let counter = self.next_counter;
        self.next_counter += 1;
        let mut request = frame(REQUEST, self.number, counter);
        let sealed = self.noise.write_message(counter, &**payload, &mut request[HEADER_LEN..]);
        sealed.map_err(|_| Fault::Cryptography)?;
        Ok((Pending { session: self, counter }, request))
    }
}

impl Pending<'_> {
    /// Opens the reply to this request, and nothing else.
    pub fn open(self, reply: &Frame) -> Result<Payload, Fault> {
        let message = message_in(reply, REPLY, self.session.number, self.counter)?;
        // With room for the tag, the library decrypts in place and leaves no copy behind.
        let mut opened = Zeroizing::new([0; size_of::<Frame>() - HEADER_LEN]);
        let result = self.session.noise.read_message(self.counter, message, &mut *opened);
        result.map_err(|_| Fault::Forged)?;
        opened.first_chunk().copied().map(Payload::new).ok_or(Fault::Forged)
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
fn message_in(found: &Frame, kind: u8, session: u32, counter: u64) -> Result<&[u8], Fault> {
    if found[0] == ERROR {
        return Err(Fault::Dropped(match found[1] {
            2 => "it has no such session, perhaps because 32 newer ones displaced it",
            3 => "the counter was not the next",
            4 => "it was not authentic",
            5 => "the module has failed; reboot",
            _ => "it was malformed",
        }));
    }
    let (header, message) = found.split_at(HEADER_LEN);
    check(*header == frame(kind, session, counter)[..HEADER_LEN], Fault::Forged)?;
    Ok(message)
}
