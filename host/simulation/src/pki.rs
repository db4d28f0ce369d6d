//! P-256 keys, certificates and revocation lists in the shape of Intel's.

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CustomExtension,
};
use rcgen::{DnType, IsCa, Issuer, KeyIdMethod, KeyUsagePurpose, RevokedCertParams};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P256_SHA256_FIXED_SIGNING};
use ring::signature::{EcdsaKeyPair, KeyPair};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use tunic_attest::crypto::{prefix, random, sha256};
use tunic_attest::{Hex, text};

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

    /// r and s, side by side, as quotes and collateral have them.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        let signature =
            self.pair().expect("the key was checked").sign(&SystemRandom::new(), message);
        prefix(signature.expect("the system gives no random bytes").as_ref())
    }

    fn for_x509(&self) -> X509Key {
        let pair = EcdsaKeyPair::from_pkcs8(
            &ECDSA_P256_SHA256_ASN1_SIGNING,
            &self.0,
            &SystemRandom::new(),
        );
        X509Key(pair.expect("the key was checked"))
    }

    fn identifier(&self) -> KeyIdMethod {
        KeyIdMethod::PreSpecified(sha256(&[&self.public()])[..20].into())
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

/// A key that signs as X.509 has it, with r and s in DER.
struct X509Key(EcdsaKeyPair);

impl rcgen::PublicKeyData for X509Key {
    fn der_bytes(&self) -> &[u8] {
        self.0.public_key().as_ref()
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for X509Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signature = self.0.sign(&SystemRandom::new(), message);
        signature.map(|it| it.as_ref().into()).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

/// A key with its certificate.
#[derive(Clone, Serialize, Deserialize)]
pub struct Holder {
    name: String,
    pub key: Key,
    #[serde(with = "hex")]
    pub certificate: Vec<u8>,
}

/// What a certificate allows.
pub enum Usage {
    Authority,
    Signing,
    /// A PCK certificate: its serial number and SGX extension.
    Pck(Hex<16>, CustomExtension),
}

#[expect(clippy::expect_used, reason = "with a well-formed key, only randomness can fail")]
impl Holder {
    /// Makes a key, certified by `issuer` or else by itself.
    pub fn new(name: &str, usage: Usage, validity: Validity, issuer: Option<&Self>) -> Self {
        use KeyUsagePurpose::{ContentCommitment, CrlSign, DigitalSignature, KeyCertSign};
        let mut holder = Self { name: name.into(), key: Key::generate(), certificate: Vec::new() };
        let mut params = holder.subject();
        params.serial_number = Some(random::<16>().to_vec().into());
        (params.not_before, params.not_after) = (date(validity.0), date(validity.1));
        (params.is_ca, params.key_usages) = match usage {
            Usage::Authority => {
                (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyCertSign, CrlSign])
            }
            _ => (IsCa::ExplicitNoCa, vec![DigitalSignature, ContentCommitment]),
        };
        if let Usage::Pck(serial, extension) = usage {
            params.serial_number = Some(serial.0.to_vec().into());
            params.custom_extensions.push(extension);
        }
        let signed = params.signed_by(&holder.key.for_x509(), &issuer.unwrap_or(&holder).issuer());
        holder.certificate = signed.expect("the system gives no random bytes").der().to_vec();
        holder
    }

    pub fn pem(&self) -> String {
        text::armor("CERTIFICATE", &self.certificate)
    }

    pub fn revocation_list(&self, serials: &[Hex<16>], validity: Validity) -> Vec<u8> {
        let entry = |serial: &Hex<16>| RevokedCertParams {
            serial_number: serial.0.to_vec().into(),
            revocation_time: date(validity.0),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date(validity.0),
            next_update: date(validity.1),
            crl_number: (serials.len() as u64 + 1).into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(entry).collect(),
            key_identifier_method: self.key.identifier(),
        };
        list.signed_by(&self.issuer()).expect("the system gives no random bytes").der().to_vec()
    }

    fn subject(&self) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, self.name.as_str());
        params.key_identifier_method = self.key.identifier();
        params
    }

    fn issuer(&self) -> Issuer<'static, X509Key> {
        Issuer::new(self.subject(), self.key.for_x509())
    }
}

/// X.509 has no later date than the end of the year 9999.
fn date(time: u64) -> OffsetDateTime {
    OffsetDateTime::UNIX_EPOCH + std::time::Duration::from_secs(time.min(253_402_300_799))
}
