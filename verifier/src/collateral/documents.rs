//! The bodies and headers of API v4, and their signatures.
//!
//! Verifiers check all this again with each quote. It is checked here so that a broken service
//! cannot replace collateral that works with collateral that does not.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use openssl::x509::{X509, X509Crl};
use percent_encoding::percent_decode;
use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
use serde::Deserialize;
use serde_json::value::RawValue;
use tunic_attest::text::{parse_utc, utc};
use tunic_attest::{AttestationRoot, Hex};

/// Intel's SGX Root CA certificate. `dcap-qvl` checks quotes under a copy that it keeps private.
pub const INTEL_ROOT: &str = include_str!("intel-sgx-root-ca.pem");

/// The root certificate.
pub fn root_certificate(root: &AttestationRoot) -> Result<X509> {
    match root {
        AttestationRoot::Intel => Ok(X509::from_pem(INTEL_ROOT.as_bytes())?),
        AttestationRoot::Simulated(der) => {
            X509::from_der(der).context("the policy's simulated root is not a certificate")
        }
    }
}

/// An issuer chain whose first certificate the root has signed.
pub struct Issuer {
    /// The chain in PEM.
    pub chain: String,
    /// Its first certificate.
    pub certificate: X509,
}

impl Issuer {
    /// Reads an issuer chain header: percent-encoded PEM.
    pub fn parse(header: &[u8], root: &X509) -> Result<Self> {
        let chain = percent_decode(header).decode_utf8()?.into_owned();
        let certificate =
            X509::from_pem(chain.as_bytes()).context("its issuer chain is not PEM")?;
        ensure!(
            certificate.verify(&*root.public_key()?).unwrap_or(false),
            "its issuer is not under the attestation root; for a simulated root, pass --policy"
        );
        Ok(Self { chain, certificate })
    }
}

/// TCB info or an enclave identity.
pub struct SignedJson {
    /// The signed member, byte for byte as sent.
    pub text: String,
    /// r and s.
    pub signature: Vec<u8>,
    /// The issuer chain in PEM.
    pub chain: String,
    /// The TCB evaluation data number.
    pub evaluation: u32,
}

impl SignedJson {
    /// Reads `{"<member>": {...}, "signature": "<hex>"}`.
    pub fn parse(body: &[u8], member: &str, issuer: &Issuer, now: u64) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Dated {
            next_update: String,
            tcb_evaluation_data_number: u32,
        }
        let members: BTreeMap<String, &RawValue> =
            serde_json::from_slice(body).context("it is not JSON")?;
        let get = |name| {
            members.get(name).map(|raw| raw.get()).with_context(|| format!("it has no {name}"))
        };
        let text = get(member)?;
        let signature: Hex<64> =
            serde_json::from_str(get("signature")?).context("a bad signature")?;
        // A P-256 SubjectPublicKeyInfo ends with the uncompressed point.
        let key_info = issuer.certificate.public_key()?.public_key_to_der()?;
        let point = key_info.last_chunk::<65>().context("its issuer has no P-256 key")?;
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point);
        ensure!(key.verify(text.as_bytes(), &signature.0).is_ok(), "its signature fails");
        let Dated { next_update, tcb_evaluation_data_number: evaluation } =
            serde_json::from_str(text)?;
        let expires = parse_utc(&next_update).unwrap_or(0);
        ensure!(now <= expires, "it expired at {}; refresh the PCCS's cache", utc(expires));
        Ok(Self {
            text: text.into(),
            signature: signature.0.into(),
            chain: issuer.chain.clone(),
            evaluation,
        })
    }
}

/// Reads a revocation list into DER. Intel sends DER or PEM; a PCCS may send hexadecimal.
pub fn revocation_list(body: &[u8], issuer: &X509, now: u64) -> Result<Vec<u8>> {
    let bytes = hex::decode(body.trim_ascii()).unwrap_or_else(|_| body.to_vec());
    let list = X509Crl::from_der(&bytes).or_else(|_| X509Crl::from_pem(&bytes));
    let list = list.ok().context("it is not a revocation list")?;
    ensure!(list.verify(&*issuer.public_key()?).unwrap_or(false), "its signature fails");
    if let Some(expires) = list.next_update() {
        let now = openssl::asn1::Asn1Time::from_unix(now.try_into()?)?;
        ensure!(*now <= *expires, "it expired on {expires}; refresh the PCCS's cache");
    }
    Ok(list.to_der()?)
}

#[cfg(test)]
mod tests {
    use tunic_attest::{Collateral, quote};
    use tunic_sample::{SAMPLE_COLLATERAL, SAMPLE_QUOTE, SAMPLE_TIME};
    use tunic_simulation::Vendor;

    use super::*;

    /// One signature on Intel's revocation list holds under both, so they have one key.
    #[test]
    fn intels_root_is_the_one_that_enclaves_trust() {
        let collateral = Collateral::parse(SAMPLE_COLLATERAL).unwrap();
        let under = |root| quote::verify(SAMPLE_QUOTE, &collateral, &root, SAMPLE_TIME);
        let ours = root_certificate(&AttestationRoot::Intel).unwrap().to_der().unwrap();
        let genuine = under(AttestationRoot::Intel).unwrap();
        assert_eq!(under(AttestationRoot::Simulated(ours)), Ok(genuine));
        let other = Vendor::generate(SAMPLE_TIME).root_der();
        assert!(under(AttestationRoot::Simulated(other)).is_err());
    }

    #[test]
    fn a_document_that_has_expired_is_refused() {
        let now = 1_800_000_000;
        let (vendor, last) = (Vendor::generate(now), now + Vendor::COLLATERAL_LIFETIME);
        let documents = vendor.collateral(now).entries()[0].documents.clone();
        let root = X509::from_der(vendor.root_der().as_ref()).unwrap();
        let issuer = Issuer::parse(documents.tcb_info_issuer_chain.as_bytes(), &root).unwrap();
        let (text, signature) = (&documents.tcb_info, hex::encode(&documents.tcb_info_signature));
        let body = format!(r#"{{"tcbInfo":{text},"signature":"{signature}"}}"#);

        let tcb_info = |at| SignedJson::parse(body.as_bytes(), "tcbInfo", &issuer, at).map(drop);
        let list = |at| revocation_list(&documents.root_ca_crl, &root, at).map(drop);
        assert!(tcb_info(last).is_ok() && list(last).is_ok());
        for result in [tcb_info(last + 1), list(last + 1)] {
            assert!(result.unwrap_err().to_string().starts_with("it expired"));
        }
    }
}
