//! Why a machine has its TCB status, and which it will have under a later evaluation.
//!
//! This is advice for whoever looks after the machine, and checks no signature. No verdict on a
//! stranger may rest on it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use dcap_qvl::intel::parse_pck_extension_from_pem;
use dcap_qvl::quote::Quote;
use dcap_qvl::tcb_info::{TcbInfo, TcbLevel};
use dcap_qvl::{QeIdentity, TcbStatus};
use serde::Serialize;
use tunic_attest::quote::Tcb;
use tunic_attest::{Collateral, CpuId, Hex};

/// Where the early evaluation is kept, beside the `bundle` that verifiers read.
pub fn early_beside(bundle: &Path) -> PathBuf {
    let bundle = bundle.canonicalize().unwrap_or(bundle.into());
    let stem = bundle.file_stem().unwrap_or_default().to_string_lossy();
    bundle.with_file_name(format!("{stem}-early.json"))
}

/// What keeps a machine from its model's best status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The CPU has reached a higher level than its PCK certificate names.
    Certificate,
    /// The microcode that the BIOS loads.
    Bios,
    /// Intel's own enclaves, which come in its packages.
    Packages,
    /// The BIOS has it on.
    HyperThreading,
    /// Some other setting of the BIOS.
    Settings,
}

impl Cause {
    /// Its name in metrics, what is wrong, and the cure.
    pub fn words(self) -> [&'static str; 3] {
        match self {
            Self::Certificate => [
                "certificate",
                "the PCCS serves an old certificate",
                "Run `pccsadmin.py refresh -f all` on the PCCS, and here `tunic pccs --renew`; then \
                 restart the nodes.",
            ],
            Self::Bios => [
                "bios",
                "the BIOS is old",
                "Update the BIOS through the playbook tunic.fleet.maintain, as that can destroy \
                 sealed keys. Microcode that Linux loads does not count.",
            ],
            Self::Packages => [
                "packages",
                "Intel's packages are old",
                "Run the playbook tunic.fleet.prepare with prepare_upgrade, and restart the nodes.",
            ],
            Self::HyperThreading => [
                "hyper-threading",
                "hyper-threading is on",
                "Turn it off in the BIOS, through the playbook tunic.fleet.maintain. Linux's nosmt \
                 does not count.",
            ],
            Self::Settings => [
                "settings",
                "a BIOS setting is unsafe",
                "Turn off hyper-threading and the integrated graphics, and lock overclocking, \
                 through the playbook tunic.fleet.maintain.",
            ],
        }
    }
}

/// A CPUSVN and a PCESVN.
type Versions = ([u8; 16], u16);

/// What a machine says of itself.
#[derive(Clone, Debug)]
pub struct Machine {
    /// As policies name it.
    pub id: CpuId,
    /// Its model.
    pub fmspc: Hex<6>,
    /// Only the certificates of servers with platform keys say.
    pub has_smt: Option<bool>,
    certified: Versions,
    /// Those that it runs at, and its quoting enclave's. Only a quote has them.
    running: Option<(Versions, u16)>,
}

/// A machine under one TCB evaluation.
#[derive(Clone, Debug)]
pub struct Standing {
    /// What verifiers will find.
    pub tcb: Tcb,
    /// `None` if nothing could be better.
    pub cause: Option<Cause>,
}

fn is_out_of_date(status: TcbStatus) -> bool {
    use TcbStatus::{OutOfDate, OutOfDateConfigurationNeeded, Revoked};
    matches!(status, OutOfDate | OutOfDateConfigurationNeeded | Revoked)
}

fn needs_configuration(status: TcbStatus) -> bool {
    matches!(status, TcbStatus::ConfigurationNeeded | TcbStatus::ConfigurationAndSWHardeningNeeded)
}

impl Machine {
    /// Reads a PCK certificate, which may have its issuers after it.
    pub fn of_certificate(pem: &[u8]) -> Result<Self> {
        let pck = parse_pck_extension_from_pem(pem).context("it is no PCK certificate")?;
        Ok(Self {
            id: CpuId::of_ppid(&pck.ppid),
            fmspc: Hex(pck.fmspc),
            has_smt: pck.smt_enabled,
            certified: (pck.cpu_svn, pck.pce_svn),
            running: None,
        })
    }

    /// Reads a quote.
    pub fn of_quote(quote: &[u8]) -> Result<Self> {
        let quote = Quote::parse(quote)?;
        let cpu_svn = quote.report.as_sgx().context("it is no SGX quote")?.cpu_svn;
        let running = Some(((cpu_svn, quote.header.pce_svn), quote.header.qe_svn));
        Ok(Self { running, ..Self::of_certificate(quote.raw_cert_chain()?)? })
    }

    /// `None` if the collateral lacks its model.
    pub fn standing(&self, collateral: &Collateral) -> Option<Standing> {
        let entry = collateral.in_use().find(|entry| entry.fmspc == self.fmspc)?;
        let levels = serde_json::from_str::<TcbInfo>(&entry.documents.tcb_info).ok()?.tcb_levels;
        // Intel lists the highest first. A machine below all has the rank past the last.
        let rank = |(cpu_svn, pce_svn): Versions| {
            let is_reached = |level: &TcbLevel| {
                level.shortfalls(&cpu_svn, pce_svn, None).is_ok_and(|short| short.is_empty())
            };
            levels.iter().position(is_reached).unwrap_or(levels.len())
        };
        let status_at =
            |rank| levels.get(rank).map_or(TcbStatus::Revoked, |it: &TcbLevel| it.tcb_status);
        let (certified, running) = (rank(self.certified), self.running.map(|it| rank(it.0)));
        let identity: QeIdentity = serde_json::from_str(&entry.documents.qe_identity).ok()?;
        let has_old_qe = self.running.is_some_and(|(_, qe_svn)| {
            let reached = identity.tcb_levels.iter().find(|level| level.tcb.isvsvn <= qe_svn);
            reached.is_none_or(|level| is_out_of_date(level.tcb_status))
        });

        let mut status = status_at(certified);
        let cause = if running.is_some_and(|running| running < certified) {
            Some(Cause::Certificate)
        } else if is_out_of_date(status) {
            let cpu_svn = self.running.map_or(self.certified, |it| it.0).0;
            let is_bios = is_out_of_date(status_at(rank((cpu_svn, u16::MAX))));
            Some(if is_bios { Cause::Bios } else { Cause::Packages })
        } else if has_old_qe {
            Some(Cause::Packages)
        } else if self.has_smt == Some(true) {
            needs_configuration(status).then_some(Cause::HyperThreading)
        } else {
            needs_configuration(status).then_some(Cause::Settings)
        };
        if has_old_qe && needs_configuration(status) {
            status = TcbStatus::OutOfDateConfigurationNeeded;
        } else if has_old_qe && !is_out_of_date(status) {
            status = TcbStatus::OutOfDate;
        }
        let tcb = Tcb {
            status,
            advisories: levels.get(certified).map(|it| it.advisory_ids.clone()).unwrap_or_default(),
            lasting_advisories: entry.lasting_advisories(status),
            evaluation: entry.evaluation,
        };
        Some(Standing { tcb, cause })
    }
}

#[cfg(test)]
mod tests {
    use tunic_attest::{AttestationRoot, quote};
    use tunic_sample::{SAMPLE_COLLATERAL, SAMPLE_QUOTE, SAMPLE_TIME};
    use tunic_simulation::Vendor;

    use super::*;

    #[test]
    fn a_real_machine_stands_as_a_verifier_finds_it() {
        let collateral = Collateral::parse(SAMPLE_COLLATERAL).unwrap();
        let genuine =
            quote::verify(SAMPLE_QUOTE, &collateral, &AttestationRoot::Intel, SAMPLE_TIME);
        let (genuine, mut machine) = (genuine.unwrap(), Machine::of_quote(SAMPLE_QUOTE).unwrap());
        let standing = machine.standing(&collateral).unwrap();
        assert_eq!((machine.id, standing.tcb), (genuine.processor.id, genuine.tcb));
        assert_eq!(standing.cause, Some(Cause::Settings));
        machine.has_smt = Some(true);
        assert_eq!(machine.standing(&collateral).unwrap().cause, Some(Cause::HyperThreading));
    }

    #[test]
    fn an_update_ends_no_advisory_that_a_setting_brings() {
        let collateral = Collateral::parse(SAMPLE_COLLATERAL).unwrap();
        let lasting = |status| collateral.entries()[0].lasting_advisories(status);
        assert_eq!(lasting(TcbStatus::OutOfDate), ["INTEL-SA-00615"]);
        assert!(lasting(TcbStatus::OutOfDateConfigurationNeeded).len() > 1);
    }

    #[test]
    fn an_old_bios_an_old_certificate_and_old_packages_are_told_apart() {
        let mut vendor = Vendor::generate(SAMPLE_TIME);
        let mut machine =
            Machine::of_certificate(vendor.new_cpu(0, 5).pck_chain.as_bytes()).unwrap();
        let (old, pce_svn) = (vendor.collateral(SAMPLE_TIME), machine.certified.1);
        vendor.require_tcb_level(6);
        let new = vendor.collateral(SAMPLE_TIME);
        for (collateral, certified, running, pce_svn, qe_svn, cause) in [
            (&old, 5, 5, pce_svn, 99, None),
            (&old, 5, 6, pce_svn, 99, None),
            (&new, 5, 5, pce_svn, 99, Some(Cause::Bios)),
            (&new, 5, 6, pce_svn, 99, Some(Cause::Certificate)),
            (&new, 6, 6, pce_svn - 1, 99, Some(Cause::Packages)),
            (&new, 6, 6, pce_svn, 1, Some(Cause::Packages)),
            (&new, 6, 6, pce_svn, 99, None),
        ] {
            machine.certified = (Vendor::cpu_svn(certified).0, pce_svn);
            machine.running = Some(((Vendor::cpu_svn(running).0, pce_svn), qe_svn));
            let standing = machine.standing(collateral).unwrap();
            assert_eq!(
                (standing.cause, is_out_of_date(standing.tcb.status)),
                (cause, cause.is_some())
            );
        }
    }
}
