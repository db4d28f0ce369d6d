//! The 384-byte body of an SGX REPORT. Its numbers are little-endian.

use super::{OwnReport, SecurityVersions};
use crate::crypto::prefix;
use crate::quote::FLAG_DEBUG;
use crate::{Hex, Measurement};

/// Its length in bytes.
pub const LEN: usize = 384;
/// Where a whole report has its MAC. The key id lies between.
pub const MAC: usize = LEN + 32;

const CPU_SVN: usize = 0;
const MISC_SELECT: usize = 16;
const ATTRIBUTES: usize = 48;
const MRENCLAVE: usize = 64;
const MRSIGNER: usize = 128;
const ISV_PROD_ID: usize = 256;
const ISV_SVN: usize = 258;
const CONFIG_SVN: usize = 260;
const REPORT_DATA: usize = 320;

/// x87, SSE, AVX and AVX-512, as real servers report.
const XFRM: u64 = 0xe7;

/// The fields that the simulation fills in.
pub struct Body<'a> {
    /// The enclave.
    pub own: OwnReport,
    /// Its attribute flags.
    pub flags: u64,
    /// MRSIGNER.
    pub signer: [u8; 32],
    /// ISVPRODID.
    pub product: u16,
    /// The bytes that it chose.
    pub report_data: &'a [u8; 64],
}

impl Body<'_> {
    /// As EREPORT lays it out.
    pub fn encode(&self) -> [u8; LEN] {
        let mut body = [0; LEN];
        let mut put = |at: usize, field: &[u8]| body[at..at + field.len()].copy_from_slice(field);
        put(CPU_SVN, &self.own.versions.cpu_svn.0);
        put(ATTRIBUTES, &[self.flags.to_le_bytes(), XFRM.to_le_bytes()].concat());
        put(MRENCLAVE, &self.own.measurement.0);
        put(MRSIGNER, &self.signer);
        put(ISV_PROD_ID, &self.product.to_le_bytes());
        put(ISV_SVN, &self.own.versions.isv_svn.to_le_bytes());
        put(CONFIG_SVN, &self.own.versions.config_svn.to_le_bytes());
        put(REPORT_DATA, self.report_data);
        body
    }
}

pub(crate) fn decode(body: &[u8; LEN]) -> OwnReport {
    OwnReport {
        measurement: Measurement(prefix(&body[MRENCLAVE..])),
        versions: SecurityVersions {
            cpu_svn: Hex(prefix(&body[CPU_SVN..])),
            isv_svn: u16::from_le_bytes(prefix(&body[ISV_SVN..])),
            config_svn: u16::from_le_bytes(prefix(&body[CONFIG_SVN..])),
        },
    }
}

/// Whether `other` says the same as `own`, from a production enclave with the same microcode and
/// attributes. Only the build may differ, and whoever signed it.
pub(crate) fn is_twin(other: &[u8; LEN], own: &[u8; LEN]) -> bool {
    let fields = [(CPU_SVN, 16), (MISC_SELECT, 4), (ATTRIBUTES, 16), (REPORT_DATA, 64)];
    let is_debug = u64::from_le_bytes(prefix(&other[ATTRIBUTES..])) & FLAG_DEBUG != 0;
    !is_debug && fields.into_iter().all(|(at, len)| other[at..at + len] == own[at..at + len])
}
