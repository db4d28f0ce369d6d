//! SGX, through Gramine.
//!
//! Gramine serves `/dev/attestation` from inside the enclave, so a host cannot forge a report. It
//! can withhold or forge the quote, which only makes verifiers refuse. Two of Gramine's services are
//! passed over:
//!
//! - Its sealing key follows the current CPUSVN and is lost with each microcode update, so this
//!   asks the CPU itself.
//! - Its `quote` file waits for aesmd without a limit, under a lock that every `open` in the
//!   enclave needs. So the report goes to a [`QuotingEnclave`] instead.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use zeroize::Zeroizing;

use super::{LocalReport, OwnReport, Platform, PlatformError, SecurityVersions, report};
use crate::Measurement;

const DEVICE: &str = "/dev/attestation";

/// Gramine keeps one `target_info` and one `user_report_data` for the whole process.
static REPORTING: Mutex<()> = Mutex::new(());

/// The way to Intel's quoting enclave. It leads through the host, so its answers can be anything.
pub trait QuotingEnclave: Send + Sync {
    /// The TARGETINFO that a report for it needs.
    fn target_info(&self) -> Result<Vec<u8>, PlatformError>;

    /// The quote of such a report.
    fn quote(&self, report: Vec<u8>) -> Result<Vec<u8>, PlatformError>;
}

/// The enclave that this process runs in.
pub struct Hardware(Box<dyn QuotingEnclave>);

impl Hardware {
    /// Fails anywhere but under Gramine's SGX loader.
    pub fn open(quoting_enclave: Box<dyn QuotingEnclave>) -> Result<Self, PlatformError> {
        read("report").map(|_| Self(quoting_enclave)).map_err(|_| PlatformError::NoSgx)
    }
}

impl Platform for Hardware {
    fn report(&self) -> Result<OwnReport, PlatformError> {
        // Gramine updates the shared target info while it makes a report.
        let _guard = REPORTING.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(report::decode(&whole(&read("report")?)?))
    }

    fn quote(&self, report_data: &[u8; 64]) -> Result<Vec<u8>, PlatformError> {
        self.0.quote(ereport(&self.0.target_info()?, report_data)?)
    }

    fn report_for(
        &self,
        target: &Measurement,
        report_data: &[u8; 64],
    ) -> Result<LocalReport, PlatformError> {
        // TARGETINFO starts with MRENCLAVE.
        let own = read("my_target_info")?;
        let target_info = [&target.0, own.get(target.0.len()..).unwrap_or_default()].concat();
        whole(&ereport(&target_info, report_data)?)
    }

    fn report_key(&self, key_id: &[u8; 32]) -> Result<Zeroizing<[u8; 16]>, PlatformError> {
        // For this key the CPU reads only the request's name and id.
        KeyRequest::new(REPORT_KEY, &self.report()?.versions, key_id).key()
    }

    fn seal_key(
        &self,
        versions: &SecurityVersions,
        key_id: &[u8; 32],
    ) -> Result<Zeroizing<[u8; 16]>, PlatformError> {
        KeyRequest::new(SEAL_KEY, versions, key_id).key()
    }
}

fn ereport(target_info: &[u8], report_data: &[u8; 64]) -> Result<Vec<u8>, PlatformError> {
    let _guard = REPORTING.lock().unwrap_or_else(PoisonError::into_inner);
    write("target_info", target_info)?;
    write("user_report_data", report_data)?;
    read("report")
}

/// The first `N` bytes of a report.
fn whole<const N: usize>(report: &[u8]) -> Result<[u8; N], PlatformError> {
    let cause = io::ErrorKind::UnexpectedEof.into();
    report.first_chunk().copied().ok_or(PlatformError::Device { file: "report", cause })
}

fn read(file: &'static str) -> Result<Vec<u8>, PlatformError> {
    fs::read(Path::new(DEVICE).join(file)).map_err(|cause| PlatformError::Device { file, cause })
}

/// Gramine takes the value when the file closes, cut or padded to its size.
fn write(file: &'static str, value: &[u8]) -> Result<(), PlatformError> {
    let device = OpenOptions::new().write(true).open(Path::new(DEVICE).join(file));
    device
        .and_then(|mut it| it.write_all(value))
        .map_err(|cause| PlatformError::Device { file, cause })
}

const REPORT_KEY: u16 = 3;
const SEAL_KEY: u16 = 4;

/// KEYREQUEST.
#[repr(C, align(512))]
struct KeyRequest {
    key_name: u16,
    key_policy: u16,
    isv_svn: u16,
    reserved1: u16,
    cpu_svn: [u8; 16],
    flags_mask: u64,
    xfrm_mask: u64,
    key_id: [u8; 32],
    misc_mask: u32,
    config_svn: u16,
    reserved2: [u8; 434],
}

const _: () = {
    assert!(size_of::<KeyRequest>() == 512);
    assert!(std::mem::offset_of!(KeyRequest, flags_mask) == 24);
    assert!(std::mem::offset_of!(KeyRequest, key_id) == 40);
    assert!(std::mem::offset_of!(KeyRequest, config_svn) == 76);
};

impl KeyRequest {
    fn new(key_name: u16, versions: &SecurityVersions, key_id: &[u8; 32]) -> Self {
        const POLICY_MRENCLAVE: u16 = 1;
        const AVX_AVX512_AMX: u64 = 0x04 | 0xe0 | 0x6_0000;
        Self {
            key_name,
            key_policy: POLICY_MRENCLAVE,
            isv_svn: versions.isv_svn,
            reserved1: 0,
            cpu_svn: versions.cpu_svn.0,
            // Gramine's masks: every attribute counts, but for vector units that a host may toggle.
            flags_mask: !0,
            xfrm_mask: !AVX_AVX512_AMX,
            key_id: *key_id,
            misc_mask: !0,
            config_svn: versions.config_svn,
            reserved2: [0; 434],
        }
    }

    fn key(&self) -> Result<Zeroizing<[u8; 16]>, PlatformError> {
        const INVALID_CPUSVN: u32 = 32;
        const INVALID_ISVSVN: u32 = 64;
        let mut key = Key(Zeroizing::new([0; 16]));
        match egetkey(self, &mut key) {
            0 => Ok(key.0.clone()),
            INVALID_CPUSVN | INVALID_ISVSVN => Err(PlatformError::VersionTooHigh),
            status => Err(PlatformError::GetKey(status)),
        }
    }
}

#[repr(C, align(16))]
struct Key(Zeroizing<[u8; 16]>);

fn egetkey(request: &KeyRequest, key: &mut Key) -> u32 {
    const EGETKEY: u32 = 1;
    let status;
    // SAFETY: a `Hardware` exists only inside an enclave. Both operands are in its memory with
    // the size and alignment that EGETKEY demands, and it writes only the key. RBX, which the
    // compiler reserves, is put back.
    unsafe {
        std::arch::asm!(
            "xchg rbx, rdi",
            "enclu",
            "xchg rbx, rdi",
            inout("rdi") std::ptr::from_ref(request) => _,
            inout("eax") EGETKEY => status,
            in("rcx") key.0.as_mut_ptr(),
            options(nostack),
        );
    }
    status
}
