//! Intel's part in attestation, played by a throwaway root.

mod collateral;
mod der;
mod pki;

use serde::{Deserialize, Serialize};

use self::der::{ENUMERATED, OCTET_STRING, integer, oid, sequence, value};
use self::pki::{Holder, Key, Usage, Validity};
use crate::crypto::{prefix, random, sha256};
use crate::platform::report;
use crate::platform::simulated::{PCE_SVN, QE_AUTHENTICATION_DATA, QE_SVN};
use crate::{Hex, OwnReport, SecurityVersions, SimulatedCpu};

const DAY: u64 = 86_400;
const QE_SIGNER: [u8; 32] = *b"SIMULATED quoting enclave signer";
const QE_PRODUCT: u16 = 1;
/// INIT, MODE64BIT and PROVISIONKEY.
const QE_FLAGS: u64 = 0x15;

/// A maker of simulated CPUs, with its private keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct Vendor {
    validity: Validity,
    root: Holder,
    processor_ca: Holder,
    platform_ca: Holder,
    tcb_signer: Holder,
    revoked: Vec<Hex<16>>,
    required_level: u8,
    evaluation: u32,
}

impl Vendor {
    /// The lowest TCB level that a new vendor calls up to date.
    pub const CURRENT_LEVEL: u8 = 5;
    /// How many CPU models there are. Larger model numbers wrap around.
    pub const MODELS: u8 = 4;

    /// Makes a vendor whose certificates last for twenty years.
    pub fn generate(now: u64) -> Self {
        let validity = (now.saturating_sub(365 * DAY), now.saturating_add(20 * 365 * DAY));
        let root = Holder::new("SIMULATED SGX Root CA", Usage::Authority, validity, None);
        let issue = |name, usage| Holder::new(name, usage, validity, Some(&root));
        Self {
            processor_ca: issue("SIMULATED SGX PCK Processor CA", Usage::Authority),
            platform_ca: issue("SIMULATED SGX PCK Platform CA", Usage::Authority),
            tcb_signer: issue("SIMULATED SGX TCB Signing", Usage::Signing),
            validity,
            root,
            revoked: Vec::new(),
            required_level: Self::CURRENT_LEVEL,
            evaluation: 1,
        }
    }

    /// The root certificate, for [`Policy::set_simulated_root`](crate::Policy::set_simulated_root).
    pub fn root_der(&self) -> Vec<u8> {
        self.root.certificate.clone()
    }

    /// The FMSPC of a model.
    pub fn fmspc(model: u8) -> Hex<6> {
        Hex([b'S', b'I', b'M', 0, 0, model % Self::MODELS])
    }

    /// The CPUSVN at a TCB level.
    pub fn cpu_svn(tcb_level: u8) -> Hex<16> {
        Hex(std::array::from_fn(|component| if component < 2 { tcb_level } else { 0 }))
    }

    /// The TCB evaluation data number of its collateral.
    pub fn tcb_evaluation(&self) -> u32 {
        self.evaluation
    }

    /// Makes a CPU unlike any other.
    pub fn new_cpu(&self, model: u8, tcb_level: u8) -> SimulatedCpu {
        self.provision(model, tcb_level, Hex(random()), Hex(random()))
    }

    /// Installs other microcode: the same CPU, with a new CPUSVN and PCK certificate.
    pub fn set_tcb_level(&self, cpu: &mut SimulatedCpu, tcb_level: u8) {
        let updated = self.provision(cpu.model, tcb_level, cpu.ppid, cpu.seal_secret);
        *cpu = SimulatedCpu { debug: cpu.debug, extra_flags: cpu.extra_flags, ..updated };
    }

    /// Whether this vendor made `cpu`.
    pub fn made(&self, cpu: &SimulatedCpu) -> bool {
        cpu.pck_chain.ends_with(&self.root.pem())
    }

    /// Revokes the CPU's current PCK certificate in all later collateral.
    pub fn revoke(&mut self, cpu: &SimulatedCpu) {
        let serial = pck_serial(&cpu.ppid, &cpu.cpu_svn);
        if !self.revoked.contains(&serial) {
            self.revoked.push(serial);
        }
    }

    /// Starts a new TCB evaluation, in which every lower level is out of date.
    pub fn require_tcb_level(&mut self, tcb_level: u8) {
        self.required_level = tcb_level;
        self.evaluation = self.evaluation.saturating_add(1);
    }

    /// Models alternate between the two CAs, so that a mixed fleet needs both revocation lists.
    fn pck_ca(&self, model: u8) -> &Holder {
        if model.is_multiple_of(2) { &self.platform_ca } else { &self.processor_ca }
    }

    fn provision(&self, model: u8, level: u8, ppid: Hex<16>, seal_secret: Hex<32>) -> SimulatedCpu {
        let (ca, cpu_svn) = (self.pck_ca(model), Self::cpu_svn(level));
        let extension = sgx_extension(&ppid, &cpu_svn, &Self::fmspc(model));
        let usage = Usage::Pck(pck_serial(&ppid, &cpu_svn), extension);
        let pck = Holder::new("SIMULATED SGX PCK Certificate", usage, self.validity, Some(ca));

        let attestation_key = Key::generate();
        let key_hash = sha256(&[&attestation_key.public()[1..], &QE_AUTHENTICATION_DATA]);
        let versions = SecurityVersions { cpu_svn, isv_svn: QE_SVN, config_svn: 0 };
        let qe_report = report::Body {
            own: OwnReport { measurement: Hex([0; 32]), versions },
            flags: QE_FLAGS,
            signer: QE_SIGNER,
            product: QE_PRODUCT,
            report_data: &prefix(&[key_hash, [0; 32]].concat()),
        }
        .encode();
        SimulatedCpu {
            debug: false,
            extra_flags: 0,
            model,
            ppid,
            seal_secret,
            cpu_svn,
            attestation_key: attestation_key.0,
            qe_report: Hex(qe_report),
            qe_report_signature: Hex(pck.key.sign(&qe_report)),
            pck_chain: [pck.pem(), ca.pem(), self.root.pem()].concat(),
        }
    }
}

fn pck_serial(ppid: &Hex<16>, cpu_svn: &Hex<16>) -> Hex<16> {
    Hex(prefix(&sha256(&[&ppid.0, &cpu_svn.0])))
}

fn sgx_extension(ppid: &Hex<16>, cpu_svn: &Hex<16>, fmspc: &Hex<6>) -> Vec<u8> {
    const SGX: &[u32] = &[1, 2, 840, 113_741, 1, 13, 1];
    let field = |arcs: &[u32], content| sequence(&[oid(&[SGX, arcs].concat()), content]);
    let component = |(arc, svn): (u32, u8)| field(&[2, arc], integer(&[svn]));
    let mut tcb: Vec<_> = (1..).zip(cpu_svn.0).map(component).collect();
    tcb.push(field(&[2, 17], integer(&PCE_SVN.to_be_bytes())));
    tcb.push(field(&[2, 18], value(OCTET_STRING, &cpu_svn.0)));
    let fields = sequence(&[
        field(&[1], value(OCTET_STRING, &ppid.0)),
        field(&[2], sequence(&tcb)),
        field(&[3], value(OCTET_STRING, &[0, 0])),
        field(&[4], value(OCTET_STRING, &fmspc.0)),
        field(&[5], value(ENUMERATED, &[0])),
    ]);
    field(&[], value(OCTET_STRING, &fields))
}
