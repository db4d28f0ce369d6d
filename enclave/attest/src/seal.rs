//! Sealing: a secret that only the same build on the same CPU can read again.
//!
//! The host stores the blob, and can damage it, move it or bring back an older one. All but the
//! last fail to open. The key derives from the security versions saved in the header, not the
//! current ones, so a microcode update loses nothing.
//!
//! ```text
//! "TUNICSLD" | version u16 = 1 | MRENCLAVE 32 | CPUSVN 16 | ISVSVN u16 | CONFIGSVN u16
//!   | key id 32 | nonce 12 | AES-128-GCM ciphertext and tag | SHA-256 of all before
//! ```
//! Numbers are in network order. The header, up to the nonce, is the associated data. The
//! checksum protects nothing: it tells a bad disk from another CPU. Every format ends with it.

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use zeroize::Zeroizing;

use crate::crypto::{random, sha256};
use crate::{Hex, Measurement, Platform, PlatformError, Reader, SecurityVersions};

const MAGIC: &[u8; 8] = b"TUNICSLD";
const VERSION: u16 = 1;

/// An opened blob.
pub struct Unsealed {
    /// The secret.
    pub plaintext: Zeroizing<Vec<u8>>,
    /// The platform has been updated since: replace what the older one could have leaked, and
    /// seal again. Whoever has broken the older one could also have forged the plaintext.
    pub raised_from: Option<SecurityVersions>,
}

/// Why a blob does not open.
#[derive(Debug, thiserror::Error)]
pub enum SealError {
    /// The checksum or the layout is wrong.
    #[error("the sealed state is damaged (its checksum fails); restore the folder from a backup")]
    Damaged,
    /// A later release wrote it.
    #[error("the sealed state has the newer format {0}; run the release that wrote it")]
    NewerFormat(u16),
    /// Another MRENCLAVE sealed it.
    #[error(
        "the state was sealed by another build, {sealed}, and this is {running}; \
         run that build, and move to this one with `tunic handover`"
    )]
    OtherBuild {
        /// The build that sealed it.
        sealed: Measurement,
        /// This build.
        running: Measurement,
    },
    /// The blob is whole, but this platform derives another key.
    #[error(
        "the state was sealed on another CPU (or in another debug mode, or before SGX was reset \
         in the BIOS); run it where it was sealed, and move it with `tunic handover`"
    )]
    OtherCpu,
    /// The platform is now older than the one that sealed it.
    #[error(
        "the state was sealed under a higher security version ({sealed}) than this CPU has \
         ({running}); restore the newer microcode and BIOS, or run it on the CPU that sealed it"
    )]
    VersionLowered {
        /// The versions then.
        sealed: SecurityVersions,
        /// The versions now.
        running: SecurityVersions,
    },
    /// The platform failed.
    #[error(transparent)]
    Platform(#[from] PlatformError),
}

/// Seals `plaintext` to this build, this CPU and its current security versions.
pub fn seal(platform: &dyn Platform, plaintext: &[u8]) -> Result<Vec<u8>, SealError> {
    let own = platform.report()?;
    let (key_id, nonce) = (random(), random());
    let key = cipher(&*platform.seal_key(&own.versions, &key_id)?)?;
    let versions = own.versions.to_bytes();
    let header =
        [&MAGIC[..], &VERSION.to_be_bytes(), &own.measurement.0, &versions, &key_id, &nonce]
            .concat();
    let mut text = Zeroizing::new(plaintext.to_vec());
    let tag = key
        .seal_in_place_separate_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(&header),
            &mut text,
        )
        .map_err(|_| PlatformError::Cryptography)?;
    let mut blob = [&header[..], &text, tag.as_ref()].concat();
    blob.extend(sha256(&[&blob]));
    Ok(blob)
}

/// Opens what [`seal`] made.
pub fn unseal(platform: &dyn Platform, blob: &[u8]) -> Result<Unsealed, SealError> {
    let (body, checksum) = blob.split_last_chunk().ok_or(SealError::Damaged)?;
    let mut reader = Reader(body);
    if sha256(&[body]) != *checksum || reader.array() != Some(*MAGIC) {
        return Err(SealError::Damaged);
    }
    match reader.be16() {
        Some(VERSION) => {}
        Some(version) if version > VERSION => return Err(SealError::NewerFormat(version)),
        _ => return Err(SealError::Damaged),
    }
    let mut header = || {
        let (measurement, cpu_svn) = (Measurement(reader.array()?), Hex(reader.array()?));
        let (isv_svn, config_svn) = (reader.be16()?, reader.be16()?);
        let versions = SecurityVersions { cpu_svn, isv_svn, config_svn };
        Some((measurement, versions, reader.array()?, reader.array()?))
    };
    let (measurement, versions, key_id, nonce) = header().ok_or(SealError::Damaged)?;
    let (header, ciphertext) = body.split_at(body.len() - reader.0.len());

    let own = platform.report()?;
    if measurement != own.measurement {
        return Err(SealError::OtherBuild { sealed: measurement, running: own.measurement });
    }
    let key = platform.seal_key(&versions, &key_id).map_err(|error| match error {
        PlatformError::VersionTooHigh => {
            SealError::VersionLowered { sealed: versions, running: own.versions }
        }
        other => other.into(),
    })?;
    let mut plaintext = Zeroizing::new(ciphertext.to_vec());
    let len = cipher(&key)?
        .open_in_place(Nonce::assume_unique_for_key(nonce), Aad::from(header), &mut plaintext)
        .map_err(|_| SealError::OtherCpu)?
        .len();
    plaintext.truncate(len);
    Ok(Unsealed { plaintext, raised_from: (versions != own.versions).then_some(versions) })
}

fn cipher(key: &[u8; 16]) -> Result<LessSafeKey, PlatformError> {
    UnboundKey::new(&AES_128_GCM, key)
        .map(LessSafeKey::new)
        .map_err(|_| PlatformError::Cryptography)
}
