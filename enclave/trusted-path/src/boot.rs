//! From the host's word on this boot to a key that only the SMM module holds.
//!
//! 1. A TPM has signed a quote of PCR 2 over our nonce.
//! 2. The event log, replayed from zero, gives the quoted value.
//! 3. The log's last event is the module's key.
//! 4. The policy lists that TPM, and the firmware that the events before the last measure.
//!
//! An OS that appends a key of its own makes the real key part of the measurement, which no
//! policy lists.

use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
use tunic_attest::crypto::sha256;
use tunic_attest::policy::TrustedPath;
use tunic_attest::{Hex, Reader};

use crate::PathFault;
use crate::fault::check;

/// TPM_GENERATED_VALUE and TPM_ST_ATTEST_QUOTE. A restricted key signs nothing from outside the
/// TPM that starts so.
const QUOTE_HEAD: [u8; 6] = [0xff, b'T', b'C', b'G', 0x80, 0x18];
/// A TPML_PCR_SELECTION of PCR 2 in the SHA-256 bank, and nothing else.
pub const PCR_SELECTION: [u8; 10] = [0, 0, 0, 1, 0, 0x0b, 3, 1 << 2, 0, 0];
/// TPMS_CLOCK_INFO and the firmware version, which say nothing that we need.
const CLOCK_AND_VERSION_LEN: usize = 17 + 8;
const KEY_LABEL: &[u8] = b"tunic-smm-key-v1";

/// An entry of the log: a digest, then a name that nothing vouches for.
pub type Event = [u8; 64];

/// What the host says of this boot.
#[derive(Clone, Debug)]
pub struct BootReport {
    /// The TPM's P-256 quoting key, as an uncompressed point.
    pub tpm_key: [u8; 65],
    /// A TPMS_ATTEST.
    pub quote: Vec<u8>,
    /// Its ECDSA signature: r, then s.
    pub signature: [u8; 64],
    /// The module's X25519 key.
    pub module_key: [u8; 32],
    /// The log of PCR 2.
    pub events: Vec<Event>,
}

/// A boot as some TPM saw it. It could be anyone's TPM, and any firmware.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Measured {
    /// The SHA-256 of the TPM's key.
    pub tpm_key: Hex<32>,
    /// PCR 2 just before the module's key.
    pub firmware: Hex<32>,
    /// The firmware is the simulator, which protects nothing.
    pub simulated: bool,
    module_key: [u8; 32],
}

/// The key of a module that the policy accepts. Nothing else can be sent a hello.
#[derive(Clone, Debug)]
pub struct ModuleKey(pub(crate) [u8; 32]);

/// How policies name the TPM whose quoting key is `point`.
pub fn tpm_key_name(point: &[u8; 65]) -> Hex<32> {
    Hex(sha256(&[point]))
}

impl BootReport {
    /// Reads the report as the daemon sends it.
    pub fn parse(bytes: &[u8]) -> Result<Self, PathFault> {
        let read = |mut reader: Reader| {
            let report = Self {
                tpm_key: reader.array()?,
                quote: reader.counted()?.to_vec(),
                signature: reader.array()?,
                module_key: reader.array()?,
                events: std::iter::from_fn(|| reader.array()).collect(),
            };
            reader.0.is_empty().then_some(report)
        };
        read(Reader(bytes)).ok_or(PathFault::Malformed("the daemon's report on the boot"))
    }

    /// Steps 1 to 3.
    pub fn verify(&self, nonce: &[u8; 32]) -> Result<Measured, PathFault> {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, self.tpm_key)
            .verify(&self.quote, &self.signature)
            .map_err(|_| PathFault::Quote("is not signed by the TPM's key"))?;
        let (quoted_nonce, pcr_digest) =
            read_quote(&self.quote).ok_or(PathFault::Quote("is not one of PCR 2 alone"))?;
        check(quoted_nonce == nonce, PathFault::Quote("is not over our nonce"))?;

        let (last, before) = self.events.split_last().ok_or(PathFault::Log("is empty"))?;
        let extend = |pcr: [u8; 32], event: &Event| sha256(&[&pcr, &event[..32]]);
        let firmware = before.iter().fold([0; 32], extend);
        check(
            sha256(&[&extend(firmware, last)]) == pcr_digest,
            PathFault::Log("does not add up to the quoted PCR 2; something else has extended it"),
        )?;
        let key_event = sha256(&[KEY_LABEL, &self.module_key]);
        check(last[..32] == key_event, PathFault::Log("does not end with the module's key"))?;

        Ok(Measured {
            tpm_key: tpm_key_name(&self.tpm_key),
            firmware: Hex(firmware),
            simulated: Hex(firmware) == TrustedPath::simulated_firmware(),
            module_key: self.module_key,
        })
    }
}

/// The nonce and the PCR digest of a quote of [`PCR_SELECTION`].
fn read_quote(quote: &[u8]) -> Option<(&[u8], [u8; 32])> {
    let mut reader = Reader(quote.strip_prefix(&QUOTE_HEAD)?);
    let (_signer, nonce) = (reader.counted()?, reader.counted()?);
    reader.take(CLOCK_AND_VERSION_LEN)?;
    reader.array().filter(|selection| *selection == PCR_SELECTION)?;
    let pcr_digest = reader.counted()?.try_into().ok()?;
    reader.0.is_empty().then_some((nonce, pcr_digest))
}

impl Measured {
    /// Step 4.
    pub fn appraise(&self, terms: &TrustedPath) -> Result<ModuleKey, PathFault> {
        check(terms.tpm_keys.contains(&self.tpm_key), PathFault::UnlistedTpm(self.tpm_key))?;
        check(terms.firmware.contains(&self.firmware), PathFault::UnlistedFirmware(self.firmware))?;
        Ok(ModuleKey(self.module_key))
    }
}
