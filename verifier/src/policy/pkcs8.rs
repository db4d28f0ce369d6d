//! A signer's key in PKCS #8 (RFC 5958), the form that `openssl pkey` reads and writes.

use anyhow::{Context, Result, ensure};
use der::asn1::{AnyRef, ObjectIdentifier};
use der::{Encode, Tag};
use openssl::pkcs5::scrypt;
use openssl::pkey::{Id, PKey};
use openssl::symm::{self, Cipher};
use tunic_attest::crypto::random;
use tunic_attest::text::armor;
use tunic_signing::PolicyKey;
use zeroize::Zeroizing;

use super::passphrase::Passphrase;

pub(super) const PLAIN: &str = "PRIVATE KEY";
pub(super) const ENCRYPTED: &str = "ENCRYPTED PRIVATE KEY";

const PBES2: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.5.13");
const SCRYPT: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.11591.4.11");
const AES_256_CBC: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.1.42");

/// scrypt's N, r and p. OpenSSL opens no key that takes 32 MiB, so this takes 16, eight times over.
const COST: (u64, u64, u64) = (1 << 14, 8, 8);

/// Encrypts with PBES2 (RFC 8018) under scrypt (RFC 7914). The `openssl` crate's own writer is fixed
/// at 2,048 rounds of PBKDF2, which hardly slows a search for the passphrase.
pub(super) fn encrypt(key: &PolicyKey, passphrase: &Passphrase) -> Result<String> {
    let (salt, iv, mut secret) = (random::<16>(), random::<16>(), Zeroizing::new([0; 32]));
    let (n, r, p) = COST;
    scrypt(passphrase.as_bytes(), &salt, n, r, p, 32 << 20, &mut *secret)?;
    let plain = PKey::private_key_from_raw_bytes(key.seed(), Id::ED25519)?;
    let plain = Zeroizing::new(plain.private_key_to_pkcs8()?);
    let encrypted = symm::encrypt(Cipher::aes_256_cbc(), &*secret, Some(&iv), &plain)?;

    let octets = |bytes: &[u8]| AnyRef::new(Tag::OctetString, bytes)?.to_der();
    let sequence = |members: &[Vec<u8>]| AnyRef::new(Tag::Sequence, &members.concat())?.to_der();
    let cost = sequence(&[octets(&salt)?, n.to_der()?, r.to_der()?, p.to_der()?])?;
    let derivation = sequence(&[SCRYPT.to_der()?, cost])?;
    let cipher = sequence(&[AES_256_CBC.to_der()?, octets(&iv)?])?;
    let scheme = sequence(&[PBES2.to_der()?, sequence(&[derivation, cipher])?])?;
    let pem = armor(ENCRYPTED, &sequence(&[scheme, octets(&encrypted)?])?);

    // This may replace the only copy of the key.
    let reopened = open(pem.as_bytes(), passphrase)?.map(|key| key.public());
    ensure!(reopened == Some(key.public()), "this OpenSSL cannot open the key that it encrypted");
    Ok(pem)
}

/// The key, or `None` for a wrong passphrase or a damaged file, which look the same.
pub(super) fn open(pem: &[u8], passphrase: &Passphrase) -> Result<Option<PolicyKey>> {
    let Ok(key) = PKey::private_key_from_pem_passphrase(pem, passphrase.as_bytes()) else {
        return Ok(None);
    };
    ensure!(key.id() == Id::ED25519, "it is no Ed25519 key; `tunic policy keygen` makes one");
    let seed = Zeroizing::new(key.raw_private_key()?);
    Ok(Some(PolicyKey::from_seed(seed.first_chunk().context("the key is cut short")?)))
}
