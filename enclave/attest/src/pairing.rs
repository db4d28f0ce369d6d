//! Two enclaves on one CPU agree on a key: a caller, and the one build that the caller names.
//!
//! 1. The caller sends a new X25519 key, under a report for that build.
//! 2. The other checks the report, and answers with a new key of its own, under a report for the
//!    caller over both.
//! 3. The caller checks that report, and that it is from the build that it has named.
//!
//! As in [`crate::LocalProof`], the CPU alone vouches, and only for an enclave that has the
//! checker's microcode and attributes and is not a debug one. A replayed answer does not cover the
//! new key, and a replayed call leads to a key that nobody else has.

use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::hmac;
use ring::rand::SystemRandom;
use zeroize::Zeroizing;

use crate::crypto::{prefix, sha512};
use crate::local_proof::Maker;
use crate::platform::LocalReport;
use crate::{LocalProof, Measurement, Platform, PlatformError};

/// Sets these reports apart from those that the host can have made for evidence.
const LABEL: &[u8] = b"tunic pairing 1\0";

const KEY_LEN: usize = 32;

/// A public key and an SGX REPORT.
pub type Greeting = [u8; KEY_LEN + size_of::<LocalReport>()];

/// The key, or `None` if the other's greeting is refused.
pub type Outcome = Result<Option<Zeroizing<[u8; 16]>>, PlatformError>;

/// Pairs with `build`. `exchange` replaces our greeting with the other's.
pub fn call(
    platform: &dyn Platform,
    build: &Measurement,
    exchange: impl FnOnce(&mut Greeting),
) -> Outcome {
    let (private, ours) = new_key()?;
    let mut greeting = greet(platform, build, &ours, &[])?;
    exchange(&mut greeting);
    let is_named = sender(platform, &greeting, &ours)?.as_ref() == Some(build);
    let theirs = &greeting[..KEY_LEN];
    Ok(agree(private, theirs, [&ours, theirs]).filter(|_| is_named))
}

/// Pairs with whichever build has called, and replaces its greeting with ours.
pub fn answer(platform: &dyn Platform, greeting: &mut Greeting) -> Outcome {
    let Some(caller) = sender(platform, greeting, &[])? else { return Ok(None) };
    let ((private, ours), theirs) = (new_key()?, prefix::<KEY_LEN>(greeting));
    *greeting = greet(platform, &caller, &ours, &theirs)?;
    Ok(agree(private, &theirs, [&theirs, &ours]))
}

fn new_key() -> Result<(EphemeralPrivateKey, [u8; KEY_LEN]), PlatformError> {
    let private = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new());
    let pair = private.and_then(|key| Ok((prefix(key.compute_public_key()?.as_ref()), key)));
    pair.map(|(public, private)| (private, public)).map_err(|_| PlatformError::Cryptography)
}

/// `earlier` is the caller's key in an answer, and empty in a call.
fn greet(
    platform: &dyn Platform,
    target: &Measurement,
    key: &[u8],
    earlier: &[u8],
) -> Result<Greeting, PlatformError> {
    let report = platform.report_for(target, &sha512(&[LABEL, earlier, key]))?;
    Ok(prefix(&[key, &report].concat()))
}

/// The build that has made `greeting`, if it runs on this CPU just as this enclave does.
fn sender(platform: &dyn Platform, greeting: &Greeting, earlier: &[u8]) -> Maker {
    let (key, report) = greeting.split_at(KEY_LEN);
    LocalProof::of(&prefix(report)).maker(platform, &sha512(&[LABEL, earlier, key]))
}

/// HKDF's extraction, with both public keys as the salt.
fn agree(
    private: EphemeralPrivateKey,
    theirs: &[u8],
    [caller, answerer]: [&[u8]; 2],
) -> Option<Zeroizing<[u8; 16]>> {
    let salt = hmac::Key::new(hmac::HMAC_SHA256, &[LABEL, caller, answerer].concat());
    let extract = |shared: &[u8]| Zeroizing::new(prefix(hmac::sign(&salt, shared).as_ref()));
    agree_ephemeral(private, &UnparsedPublicKey::new(&X25519, theirs), extract).ok()
}
