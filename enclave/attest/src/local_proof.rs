//! Local attestation: an enclave proves to another on the same CPU that it holds a key.
//!
//! The CPU alone vouches for it. No quote, collateral, policy or clock counts, so no signer can
//! make a build pass for another.

use aes::Aes128;
use cmac::{Cmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};

use crate::crypto::{prefix, sha512};
use crate::platform::{LocalReport, report};
use crate::{Hex, Measurement, Platform, PlatformError, Role, X25519Key};

/// The host can have a report made for any target, by posing as the quoting enclave. Its data then
/// derives from the label of evidence, never from this one.
const LABEL: &[u8] = b"tunic receive key 1\0";

/// So many fit in evidence, with room to spare.
const MAX_TARGETS: usize = 64;

/// The build behind a report, or `None` if the report is refused.
pub type Maker = Result<Option<Measurement>, PlatformError>;

/// SGX reports over one receiving key, each for another build to check. They differ only in their
/// MACs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalProof {
    body: Hex<{ report::LEN }>,
    key_id: Hex<32>,
    macs: Vec<Hex<16>>,
}

impl LocalProof {
    /// Proves to this build, and to each of `others`, that this enclave in `role` holds `key`.
    pub fn new(
        platform: &dyn Platform,
        role: Role,
        key: &X25519Key,
        others: impl IntoIterator<Item = Measurement>,
    ) -> Result<Self, PlatformError> {
        let data = report_data(role, key);
        let mut proof = Self::of(&platform.report_for(&platform.report()?.measurement, &data)?);
        for target in others.into_iter().take(MAX_TARGETS) {
            proof.macs.extend(Self::of(&platform.report_for(&target, &data)?).macs);
        }
        Ok(proof)
    }

    /// The build that holds `key` in `role`, if it runs on this CPU just as this enclave does.
    pub fn holder(&self, platform: &dyn Platform, role: Role, key: &X25519Key) -> Maker {
        self.maker(platform, &report_data(role, key))
    }

    pub(crate) fn of(report: &LocalReport) -> Self {
        let macs = vec![Hex(prefix(&report[report::MAC..]))];
        Self { body: Hex(prefix(report)), key_id: Hex(prefix(&report[report::LEN..])), macs }
    }

    /// The build that has reported `data`, if it runs on this CPU just as this enclave does.
    pub(crate) fn maker(&self, platform: &dyn Platform, data: &[u8; 64]) -> Maker {
        let expected = mac_of(&*platform.report_key(&self.key_id.0)?, &self.body.0);
        let is_genuine = self.macs.iter().any(|mac| expected.clone().verify_slice(&mac.0).is_ok());
        let own = platform.report_for(&platform.report()?.measurement, data)?;
        let is_twin = report::is_twin(&self.body.0, &prefix(&own));
        Ok((is_genuine && is_twin).then(|| report::decode(&self.body.0).measurement))
    }
}

fn report_data(role: Role, key: &X25519Key) -> [u8; 64] {
    sha512(&[LABEL, &key.0, role.to_string().as_bytes()])
}

/// As EREPORT computes it.
pub(crate) fn mac_of(report_key: &[u8; 16], body: &[u8]) -> Cmac<Aes128> {
    Cmac::<Aes128>::new(report_key.into()).chain_update(body)
}
