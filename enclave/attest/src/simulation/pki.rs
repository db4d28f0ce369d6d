//! P-256 keys, certificates and revocation lists in the shape of Intel's.

use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde::{Deserialize, Serialize};

use super::der::{self, BOOLEAN, OCTET_STRING, bit_string, integer, oid, sequence, value};
use crate::bytes::as_hex;
use crate::crypto::{prefix, random};
use crate::{Hex, text};

/// Not before, not after.
pub type Validity = (u64, u64);

/// A private key in PKCS #8, known to be well formed.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Key(pub Vec<u8>);

#[expect(clippy::expect_used, reason = "with a well-formed key, only randomness can fail")]
impl Key {
    pub fn generate() -> Self {
        let key =
            EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new());
        Self(key.expect("the system gives no random bytes").as_ref().to_vec())
    }

    /// The uncompressed point.
    pub fn public(&self) -> [u8; 65] {
        prefix(self.pair().expect("the key was checked").public_key().as_ref())
    }

    /// r and s, side by side.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        let signature =
            self.pair().expect("the key was checked").sign(&SystemRandom::new(), message);
        prefix(signature.expect("the system gives no random bytes").as_ref())
    }

    fn pair(&self) -> Option<EcdsaKeyPair> {
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &self.0, &SystemRandom::new())
            .ok()
    }
}

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::decode(text).ok().map(Self).filter(|key| key.pair().is_some()).ok_or("a damaged key")
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        hex::encode(key.0)
    }
}

/// A key with its certificate.
#[derive(Clone, Serialize, Deserialize)]
pub struct Holder {
    name: String,
    pub key: Key,
    #[serde(with = "as_hex")]
    pub certificate: Vec<u8>,
}

/// What a certificate allows.
pub enum Usage {
    Authority,
    Signing,
    /// A PCK certificate: its serial number and SGX extension.
    Pck(Hex<16>, Vec<u8>),
}

impl Holder {
    /// Makes a key, certified by `issuer` or else by itself.
    pub fn new(name: &str, usage: Usage, validity: Validity, issuer: Option<&Self>) -> Self {
        let mut holder = Self { name: name.into(), key: Key::generate(), certificate: Vec::new() };
        let issuer = issuer.unwrap_or(&holder);
        let yes = value(BOOLEAN, &[0xff]);
        let (constraints, key_usage) = match usage {
            Usage::Authority => (sequence(std::slice::from_ref(&yes)), bit_string(1, &[0x06])),
            _ => (sequence(&[]), bit_string(6, &[0xc0])),
        };
        let mut extensions = vec![
            sequence(&[oid(&[2, 5, 29, 15]), yes.clone(), value(OCTET_STRING, &key_usage)]),
            sequence(&[oid(&[2, 5, 29, 19]), yes, value(OCTET_STRING, &constraints)]),
        ];
        let mut serial = Hex(random());
        if let Usage::Pck(pck_serial, extension) = usage {
            serial = pck_serial;
            extensions.push(extension);
        }
        let p256 = sequence(&[oid(&[1, 2, 840, 10045, 2, 1]), oid(&[1, 2, 840, 10045, 3, 1, 7])]);
        holder.certificate = issuer.signed(sequence(&[
            der::explicit(0, &integer(&[2])),
            integer(&serial.0),
            ecdsa_with_sha256(),
            issuer.distinguished_name(),
            sequence(&[der::time(validity.0), der::time(validity.1)]),
            holder.distinguished_name(),
            sequence(&[p256, bit_string(0, &holder.key.public())]),
            der::explicit(3, &sequence(&extensions)),
        ]));
        holder
    }

    pub fn pem(&self) -> String {
        text::armor("CERTIFICATE", &self.certificate)
    }

    pub fn revocation_list(&self, serials: &[Hex<16>], validity: Validity) -> Vec<u8> {
        let entry = |serial: &Hex<16>| sequence(&[integer(&serial.0), der::time(validity.0)]);
        let entries: Vec<_> = serials.iter().map(entry).collect();
        let number = value(OCTET_STRING, &integer(&(serials.len() + 1).to_be_bytes()));
        self.signed(sequence(&[
            integer(&[1]),
            ecdsa_with_sha256(),
            self.distinguished_name(),
            der::time(validity.0),
            der::time(validity.1),
            // X.509 leaves an empty list out.
            if entries.is_empty() { Vec::new() } else { sequence(&entries) },
            der::explicit(0, &sequence(&[sequence(&[oid(&[2, 5, 29, 20]), number])])),
        ]))
    }

    fn distinguished_name(&self) -> Vec<u8> {
        let common_name = [oid(&[2, 5, 4, 3]), value(der::UTF8_STRING, self.name.as_bytes())];
        sequence(&[value(der::SET, &sequence(&common_name))])
    }

    fn signed(&self, content: Vec<u8>) -> Vec<u8> {
        let raw = self.key.sign(&content);
        let signature = sequence(&[integer(&raw[..32]), integer(&raw[32..])]);
        sequence(&[content, ecdsa_with_sha256(), bit_string(0, &signature)])
    }
}

fn ecdsa_with_sha256() -> Vec<u8> {
    sequence(&[oid(&[1, 2, 840, 10045, 4, 3, 2])])
}
