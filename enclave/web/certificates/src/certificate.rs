//! The key, and the only things that it signs outside a handshake: its own certificates, and the
//! request for a CA's.

use std::net::IpAddr;

use anyhow::Result;
use openssl::asn1::{Asn1Object, Asn1OctetString, Asn1Time};
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::stack::Stack;
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Extension, X509Name, X509Req};
use tunic_attest::Evidence;
use tunic_web_settings::tls;

/// A node's private key.
pub type Key = PKey<Private>;

/// The most that X.509 allows a common name.
const MAX_COMMON_NAME_LEN: usize = 64;

/// A new key on P-256.
pub fn new_key() -> Result<Key> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    Ok(PKey::from_ec_key(EcKey::generate(&curve)?)?)
}

/// A certificate signing request for `names`.
pub fn request(key: &Key, names: &[String]) -> Result<X509Req> {
    let mut request = X509Req::builder()?;
    let mut subject = X509Name::builder()?;
    // ACME refuses an address as the common name, and needs none.
    let fits = |name: &&String| name.len() <= MAX_COMMON_NAME_LEN && !is_address(name);
    if let Some(name) = names.iter().find(fits) {
        subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
    }
    request.set_subject_name(&subject.build())?;
    request.set_pubkey(key)?;
    let mut extensions = Stack::new()?;
    extensions.push(alternative(names).build(&request.x509v3_context(None))?)?;
    request.add_extensions(&extensions)?;
    request.sign(key, MessageDigest::sha256())?;
    Ok(request.build())
}

/// What clients see until a CA has signed.
pub fn self_signed(key: &Key, names: &[String]) -> Result<X509> {
    sign(key, "Tunic, not yet certified", names, None)
}

/// What verifiers see.
pub fn with_evidence(key: &Key, evidence: &Evidence) -> Result<X509> {
    let oid = Asn1Object::from_str(tls::EVIDENCE_OID)?;
    let value = Asn1OctetString::new_from_bytes(&tls::extension_value(evidence))?;
    let extension = X509Extension::new_from_der(&oid, false, &value)?;
    sign(key, tls::EVIDENCE_NAME, &[tls::EVIDENCE_NAME.into()], Some(extension))
}

/// Nobody trusts these for their dates, so they have none that the host's clock could spoil.
fn sign(key: &Key, title: &str, names: &[String], more: Option<X509Extension>) -> Result<X509> {
    let mut subject = X509Name::builder()?;
    subject.append_entry_by_nid(Nid::COMMONNAME, title)?;
    let subject = subject.build();
    let mut serial = BigNum::new()?;
    serial.rand(127, MsbOption::ONE, false)?;

    let mut certificate = X509::builder()?;
    certificate.set_version(2)?;
    certificate.set_serial_number(&*serial.to_asn1_integer()?)?;
    certificate.set_subject_name(&subject)?;
    certificate.set_issuer_name(&subject)?;
    certificate.set_not_before(&*Asn1Time::from_str_x509("20000101000000Z")?)?;
    certificate.set_not_after(&*Asn1Time::from_str_x509("99991231235959Z")?)?;
    certificate.set_pubkey(key)?;
    let names = alternative(names).build(&certificate.x509v3_context(None, None))?;
    for extension in [names].into_iter().chain(more) {
        certificate.append_extension(extension)?;
    }
    certificate.sign(key, MessageDigest::sha256())?;
    Ok(certificate.build())
}

fn alternative(names: &[String]) -> SubjectAlternativeName {
    let mut extension = SubjectAlternativeName::new();
    for name in names {
        match is_address(name) {
            true => extension.ip(name),
            false => extension.dns(name),
        };
    }
    extension
}

fn is_address(name: &str) -> bool {
    name.parse::<IpAddr>().is_ok()
}
