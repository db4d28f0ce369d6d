//! A CPU in a file. It protects nothing, and behaves as SGX does towards verifiers and sealing.

use cmac::Mac;
use dcap_qvl::INTEL_QE_VENDOR_ID;
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{LocalReport, OwnReport, Platform, PlatformError, SecurityVersions, reaches, report};
use crate::crypto::prefix;
use crate::local_proof::mac_of;
use crate::quote::{CERTIFICATION_PCK_CHAIN, FLAG_DEBUG, PRODUCTION_FLAGS};
use crate::{Hex, Measurement};

/// The security version of the quoting enclave.
pub const QE_SVN: u16 = 8;
/// That of the enclave that certifies it.
pub const PCE_SVN: u16 = 13;
/// What the quoting enclave's report covers beside the attestation key.
pub const QE_AUTHENTICATION_DATA: [u8; 32] = [0; 32];

/// A simulated CPU with its quoting enclave, as the simulated vendor provisions it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SimulatedCpu {
    /// Whether it launches enclaves in debug mode.
    pub debug: bool,
    /// Further attribute flags that it launches enclaves with.
    #[serde(default)]
    pub extra_flags: u64,
    /// Which of the vendor's models it is.
    pub model: u8,
    /// What tells it from every other CPU.
    pub ppid: Hex<16>,
    /// What all its keys derive from.
    pub seal_secret: Hex<32>,
    /// Its current security version.
    pub cpu_svn: Hex<16>,
    /// The key that signs quotes, in PKCS #8.
    #[serde(with = "hex")]
    pub attestation_key: Vec<u8>,
    /// The body of its quoting enclave's own report.
    pub qe_report: Hex<{ report::LEN }>,
    /// The PCK's signature of that.
    pub qe_report_signature: Hex<64>,
    /// The PCK certificate and its issuers, in PEM.
    pub pck_chain: String,
}

impl SimulatedCpu {
    /// The attribute flags that it launches enclaves with.
    pub fn flags(&self) -> u64 {
        PRODUCTION_FLAGS | self.extra_flags | if self.debug { FLAG_DEBUG } else { 0 }
    }

    /// Signs the body of a report, as its quoting enclave does.
    pub fn quote(&self, body: &[u8]) -> Result<Vec<u8>, PlatformError> {
        const VERSION: u16 = 3;
        const KEY_TYPE_P256: u16 = 2;
        const TEE_TYPE_SGX: u32 = 0;
        let signed = [
            &VERSION.to_le_bytes()[..],
            &KEY_TYPE_P256.to_le_bytes(),
            &TEE_TYPE_SGX.to_le_bytes(),
            &QE_SVN.to_le_bytes(),
            &PCE_SVN.to_le_bytes(),
            &INTEL_QE_VENDOR_ID,
            b"SIMULATED\0\0\0\0\0\0\0\0\0\0\0",
            body,
        ]
        .concat();

        let random = SystemRandom::new();
        let algorithm = &ECDSA_P256_SHA256_FIXED_SIGNING;
        let key = EcdsaKeyPair::from_pkcs8(algorithm, &self.attestation_key, &random)
            .map_err(|_| PlatformError::Cryptography)?;
        let signature = key.sign(&random, &signed).map_err(|_| PlatformError::Cryptography)?;
        let signature_data = [
            signature.as_ref(),
            // A quote leaves out the byte that marks an uncompressed point.
            &key.public_key().as_ref()[1..],
            &self.qe_report.0,
            &self.qe_report_signature.0,
            &(QE_AUTHENTICATION_DATA.len() as u16).to_le_bytes(),
            &QE_AUTHENTICATION_DATA,
            &CERTIFICATION_PCK_CHAIN.to_le_bytes(),
            &counted(&[self.pck_chain.as_bytes(), b"\0"].concat()),
        ]
        .concat();
        Ok([signed, counted(&signature_data)].concat())
    }
}

/// An enclave on a [`SimulatedCpu`].
pub struct Simulated {
    cpu: SimulatedCpu,
    own: OwnReport,
}

impl Simulated {
    /// Launches an enclave that has this measurement.
    pub fn new(cpu: SimulatedCpu, measurement: Measurement) -> Self {
        let versions = SecurityVersions { cpu_svn: cpu.cpu_svn, isv_svn: 0, config_svn: 0 };
        Self { cpu, own: OwnReport { measurement, versions } }
    }

    fn body(&self, report_data: &[u8; 64]) -> [u8; report::LEN] {
        let flags = self.cpu.flags();
        report::Body { own: self.own, flags, signer: [0; 32], product: 0, report_data }.encode()
    }

    /// A key of the enclave `build`, as this CPU launches it.
    fn derive(&self, build: &Measurement, kind: &[u8], key_id: &[u8; 32]) -> Zeroizing<[u8; 16]> {
        let inputs = [&build.0[..], &self.cpu.flags().to_le_bytes(), kind, key_id].concat();
        let secret = hmac::Key::new(hmac::HMAC_SHA256, &self.cpu.seal_secret.0);
        Zeroizing::new(prefix(hmac::sign(&secret, &inputs).as_ref()))
    }

    fn report_key_of(&self, build: &Measurement, key_id: &[u8; 32]) -> Zeroizing<[u8; 16]> {
        self.derive(build, &[b"report", &self.cpu.cpu_svn.0[..]].concat(), key_id)
    }
}

impl Platform for Simulated {
    fn report(&self) -> Result<OwnReport, PlatformError> {
        Ok(self.own)
    }

    fn quote(&self, report_data: &[u8; 64]) -> Result<Vec<u8>, PlatformError> {
        self.cpu.quote(&self.body(report_data))
    }

    fn report_for(
        &self,
        target: &Measurement,
        report_data: &[u8; 64],
    ) -> Result<LocalReport, PlatformError> {
        let (body, key_id) = (self.body(report_data), [0; 32]);
        let mac = mac_of(&self.report_key_of(target, &key_id), &body).finalize().into_bytes();
        Ok(prefix(&[&body[..], &key_id, &mac].concat()))
    }

    fn report_key(&self, key_id: &[u8; 32]) -> Result<Zeroizing<[u8; 16]>, PlatformError> {
        Ok(self.report_key_of(&self.own.measurement, key_id))
    }

    fn seal_key(
        &self,
        versions: &SecurityVersions,
        key_id: &[u8; 32],
    ) -> Result<Zeroizing<[u8; 16]>, PlatformError> {
        let current = &self.own.versions;
        if !reaches(&current.cpu_svn, &versions.cpu_svn)
            || current.isv_svn < versions.isv_svn
            || current.config_svn < versions.config_svn
        {
            return Err(PlatformError::VersionTooHigh);
        }
        Ok(self.derive(&self.own.measurement, &versions.to_bytes(), key_id))
    }
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}
