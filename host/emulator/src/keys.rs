//! EREPORT and EGETKEY. A key depends on what Intel's manual lists for it. The function over those
//! fields is Intel's secret; here it is HMAC under the simulated CPU's secret.

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use openssl::symm::Cipher;
use tunic_attest::SimulatedCpu;

use crate::enclave::{FLAG_DEBUG, FLAG_INIT, Identity};
use crate::tracee::number;

const REPORT_KEY: u64 = 3;
const SEAL_KEY: u64 = 4;
const POLICY_MRENCLAVE: u64 = 1;
const POLICY_MRSIGNER: u64 = 2;

const INVALID_ATTRIBUTE: u64 = 2;
const INVALID_CPUSVN: u64 = 32;
const INVALID_ISVSVN: u64 = 64;
const INVALID_KEYNAME: u64 = 256;

type Key = Vec<u8>;
pub type Report = [u8; 432];
pub type TargetInfo = [u8; 512];

fn derive(cpu: &SimulatedCpu, name: u64, fields: &[&[u8]]) -> Result<Key, ErrorStack> {
    let secret = PKey::hmac(&cpu.seal_secret.0)?;
    let message = [&name.to_le_bytes()[..], &fields.concat()].concat();
    Ok(Signer::new(MessageDigest::sha256(), &secret)?.sign_oneshot_to_vec(&message)?[..16].into())
}

fn report_key(cpu: &SimulatedCpu, target: &TargetInfo, id: &[u8]) -> Result<Key, ErrorStack> {
    derive(cpu, REPORT_KEY, &[&target[..48], &target[52..56], &cpu.cpu_svn.0, id])
}

/// The MAC that `report` has if this CPU made it for `target`.
pub fn mac(cpu: &SimulatedCpu, target: &TargetInfo, report: &Report) -> Result<Key, ErrorStack> {
    let key = PKey::cmac(&Cipher::aes_128_cbc(), &report_key(cpu, target, &report[384..416])?)?;
    Signer::new_without_digest(&key)?.sign_oneshot_to_vec(&report[..384])
}

/// Names the enclave whose report begins with `body`.
pub fn target_of(body: &[u8]) -> TargetInfo {
    let mut target = [0; 512];
    target[..32].copy_from_slice(&body[64..96]);
    target[32..48].copy_from_slice(&body[48..64]);
    target[52..56].copy_from_slice(&body[16..20]);
    target
}

fn unsigned_report(cpu: &SimulatedCpu, own: &Identity, data: &[u8; 64]) -> Report {
    let mut report = [0; 432];
    let mut put = |at: usize, field: &[u8]| report[at..at + field.len()].copy_from_slice(field);
    put(0, &cpu.cpu_svn.0);
    put(16, &own.misc.to_le_bytes());
    put(48, [own.flags, own.xfrm].map(u64::to_le_bytes).as_flattened());
    put(64, &own.mrenclave);
    put(128, &own.mrsigner);
    put(256, [own.product, own.svn].map(u16::to_le_bytes).as_flattened());
    put(320, data);
    report
}

pub fn ereport(
    cpu: &SimulatedCpu,
    own: &Identity,
    target: &TargetInfo,
    data: &[u8; 64],
) -> Result<Report, ErrorStack> {
    let mut report = unsigned_report(cpu, own, data);
    let mac = mac(cpu, target, &report)?;
    report[416..].copy_from_slice(&mac);
    Ok(report)
}

/// How EGETKEY ends.
pub enum Outcome {
    Key(Key),
    /// With this error code.
    Refused(u64),
    /// With a general-protection fault.
    Malformed,
}

pub fn egetkey(
    cpu: &SimulatedCpu,
    own: &Identity,
    request: &[u8; 512],
) -> Result<Outcome, ErrorStack> {
    let field = |at: usize, len: usize| number(&request[at..at + len]);
    let (name, policy, svn) = (field(0, 2), field(2, 2), field(4, 2));
    let (cpu_svn, id) = (&request[8..24], &request[40..72]);
    // The other policy bits and CONFIGSVN need key separation, which no enclave here has.
    let has_reserved = field(6, 2) != 0 || request[76..].iter().any(|&byte| byte != 0);
    if has_reserved || policy & !(POLICY_MRENCLAVE | POLICY_MRSIGNER) != 0 {
        return Ok(Outcome::Malformed);
    }
    Ok(match name {
        ..REPORT_KEY => Outcome::Refused(INVALID_ATTRIBUTE),
        REPORT_KEY => {
            Outcome::Key(report_key(cpu, &target_of(&unsigned_report(cpu, own, &[0; 64])), id)?)
        }
        SEAL_KEY if cpu_svn.iter().zip(cpu.cpu_svn.0).any(|(&asked, has)| asked > has) => {
            Outcome::Refused(INVALID_CPUSVN)
        }
        SEAL_KEY if svn > own.svn.into() => Outcome::Refused(INVALID_ISVSVN),
        SEAL_KEY => {
            let masked = [
                own.flags & (field(24, 8) | FLAG_INIT | FLAG_DEBUG),
                own.xfrm & field(32, 8),
                u64::from(own.misc) & field(72, 4),
                own.product.into(),
            ];
            let chosen = |bit, hash| if policy & bit != 0 { hash } else { [0; 32] };
            let hashes =
                [chosen(POLICY_MRENCLAVE, own.mrenclave), chosen(POLICY_MRSIGNER, own.mrsigner)];
            let masked = masked.map(u64::to_le_bytes);
            let fields = [&request[..76], masked.as_flattened(), hashes.as_flattened()];
            Outcome::Key(derive(cpu, SEAL_KEY, &fields)?)
        }
        _ => Outcome::Refused(INVALID_KEYNAME),
    })
}
