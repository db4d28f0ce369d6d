//! `tunic doctor`: can this host run an enclave and have it quoted?
//!
//! Gramine reports most faults as a missing driver or as a bare number from aesmd. So each has a
//! check of its own here, and a check whose fault follows from an earlier one is skipped.

mod clock;
mod finding;
mod forwarder;
mod hardware;
mod memory;
mod pccs;
mod quoting;
pub mod sgx;
mod tcb;
mod users;

use std::fmt;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde::Serialize;
use tunic_common::{Outcome, print_report};
use tunic_protocol::PlatformKind;

use crate::image::Image;
use crate::status::host::Place;
pub use finding::{Finding, State};
pub use pccs::check as check_pccs;
use users::User;

#[derive(clap::Args)]
pub struct Args {
    /// Check what this user may open; repeat for more [default: each instance's user, or else you]
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// Ask this PCCS [default: the one in /etc/sgx_default_qcnl.conf, which aesmd uses]
    #[arg(long, value_name = "URL")]
    pccs: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    ready: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let users = User::named_or_usual(&self.user)?;
        let cpu = sgx::Cpu::probe();
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let has_device = Path::new(sgx::DEVICE).exists();
        let hardware = hardware::Facts { cpu, cpuinfo: &cpuinfo, has_device };

        // Only root sees them.
        let instances = Place::installed().unwrap_or_default();
        let running: Vec<_> = instances.iter().filter(|place| place.is_running()).collect();

        let pccs = pccs::check(self.pccs.as_deref());
        let answer = quoting::ask_aesmd();
        let registration = quoting::check_registration(&answer, &pccs);
        let findings = [
            ("cpu", hardware.cpu()),
            ("bios", hardware.bios()),
            ("flc", hardware.flc()),
            ("kernel", hardware.kernel()),
            ("permission", users::check_device(&users, has_device)?),
            ("noexec", hardware::check_dev_mount()),
            ("aesmd", quoting::check_aesmd(&answer, &pccs, &users)?),
            ("pccs", pccs),
            ("registration", registration),
            ("tcb", tcb::check(&running)),
            ("memory", memory::check(cpu.epc_bytes, &instances)),
            ("gramine", check_gramine()),
            ("clock", clock::check()),
        ];
        let forwarder = forwarder::check(Path::new(users::INSTANCES), &users)?;
        let findings =
            Vec::from_iter(findings.into_iter().chain(forwarder.map(|it| ("forwarder", it))));
        let ready = findings.iter().all(|(_, finding)| finding.state != State::Failed);
        let checks = findings.into_iter().map(|(name, finding)| Check { name, finding }).collect();
        print_report(&Report { ready, checks }, self.json)?;
        Ok(Outcome::of(ready))
    }
}

/// What keeps aesmd from quoting although its PCCS answers, if anything.
pub fn check_quoting() -> Result<Option<Finding>> {
    let (answer, pccs) = (quoting::ask_aesmd(), Finding::ok(""));
    let findings =
        [quoting::check_registration(&answer, &pccs), quoting::check_aesmd(&answer, &pccs, &[])?];
    Ok(findings.into_iter().find(|finding| finding.state == State::Failed))
}

/// Nodes run the image's Gramine, so the host's own does not matter.
fn check_gramine() -> Finding {
    let rebuild = "Build with Gramine installed: `make install-gramine`, then `make sign` or \
                   `make deb`.";
    let image = match Image::find(None) {
        Ok(image) => image,
        Err(error) => return Finding::failed(error, "Install this release's package again."),
    };
    if !image.has_gramine() || !image.sgx_loader().is_file() {
        return Finding::failed("this release was built without Gramine for SGX", rebuild);
    }
    if !image.is_signed(PlatformKind::Sgx) {
        return Finding::failed("this release's enclave is not signed", rebuild);
    }
    let listed = Command::new("ldd").arg(image.sgx_loader()).output();
    let listed = listed.map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
    match listed.unwrap_or_default().lines().find_map(|line| line.strip_suffix(" => not found")) {
        Some(library) => Finding::failed(
            format!("Gramine's loader lacks the library {}", library.trim()),
            "Install the package that has it. Gramine 1.9 needs libprotobuf-c1.",
        ),
        None => Finding::ok("this release has its own Gramine, and its enclave is signed"),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, finding: Finding { state, detail, fix } } in &self.checks {
            writeln!(f, "{:<6}{name:<14}{detail}", state.label())?;
            fix.iter().try_for_each(|fix| writeln!(f, "{:20}Fix: {fix}", ""))?;
        }
        writeln!(f, "\nThis host is {}ready for SGX.", if self.ready { "" } else { "not " })
    }
}
