//! Intel's part in attestation, played by a throwaway root. All of it is SIMULATED, and protects
//! nothing. The CPUs that it makes run in [`tunic_attest::platform::Simulated`].

mod collateral;
mod pki;

use rcgen::CustomExtension;
use serde::{Deserialize, Serialize};
use tunic_attest::crypto::{prefix, random, sha256};
use tunic_attest::platform::report;
use tunic_attest::platform::simulated::{PCE_SVN, QE_AUTHENTICATION_DATA, QE_SVN};
use tunic_attest::{Claims, Origin, PolicyRoot, Role, Statement};
use tunic_attest::{Hex, Measurement, OwnReport, SecurityVersions, SimulatedCpu};
use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, DERWriterSeq};

use self::pki::{Holder, Key, Usage, Validity};

const DAY: u64 = 86_400;
const QE_SIGNER: [u8; 32] = *b"SIMULATED quoting enclave signer";
const QE_PRODUCT: u16 = 1;
/// INIT, MODE64BIT and PROVISIONKEY.
const QE_FLAGS: u64 = 0x15;

/// The claims of a made-up node on its host's clock, which runs the program that goes with `role`.
pub fn claims(
    role: Role,
    policy_root: PolicyRoot,
    policy_version: u64,
    origin: Origin,
    statement: Statement,
) -> Claims {
    let program = role.program().into();
    let (model, promoted, clock) = (None, None, None);
    Claims { program, role, policy_root, policy_version, origin, model, promoted, clock, statement }
}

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
    /// Those that stand against a CPU that is up to date.
    #[serde(default)]
    pub advisories: Vec<String>,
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
            advisories: Vec::new(),
        }
    }

    /// The root certificate, for a policy to trust.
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
            own: OwnReport { measurement: Measurement([0; 32]), versions },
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

/// The extension of a PCK certificate that names the CPU and its TCB.
fn sgx_extension(ppid: &Hex<16>, cpu_svn: &Hex<16>, fmspc: &Hex<6>) -> CustomExtension {
    const SGX: &[u64] = &[1, 2, 840, 113_741, 1, 13, 1];
    fn field(list: &mut DERWriterSeq, arcs: &[u64], value: impl FnOnce(DERWriter)) {
        list.next().write_sequence(|pair| {
            pair.next().write_oid(&ObjectIdentifier::new([SGX, arcs].concat()));
            value(pair.next());
        });
    }
    let tcb = |list: &mut DERWriterSeq| {
        for (arc, svn) in (1..).zip(cpu_svn.0) {
            field(list, &[2, arc], |der| der.write_u8(svn));
        }
        field(list, &[2, 17], |der| der.write_u16(PCE_SVN));
        field(list, &[2, 18], |der| der.write_bytes(&cpu_svn.0));
    };
    let content = yasna::construct_der(|der| {
        der.write_sequence(|list| {
            field(list, &[1], |der| der.write_bytes(&ppid.0));
            field(list, &[2], |der| der.write_sequence(tcb));
            field(list, &[3], |der| der.write_bytes(&[0, 0]));
            field(list, &[4], |der| der.write_bytes(&fmspc.0));
            field(list, &[5], |der| der.write_enum(0));
        });
    });
    CustomExtension::from_oid_content(SGX, content)
}
