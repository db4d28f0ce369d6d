//! The host: where its nodes are, what systemd knows of them, and its SGX support.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::metrics::Metrics;
use crate::doctor::sgx;
use crate::node::folder::{Folder, POLICY};

const INSTANCES: &str = "/var/lib/tunic";
const CURRENT: &str = "current";
const NO_STANDBY: &str = "no-standby";
const CONFIGURATION: &str = "/etc/tunic";
const ENABLED_UNITS: &str = "/etc/systemd/system/multi-user.target.wants";

pub fn name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

/// Where a node should be.
pub struct Place {
    pub name: String,
    pub folder: PathBuf,
    /// Whether `tunic@NAME.service` runs it.
    is_instance: bool,
}

impl Place {
    fn instance(name: String) -> Self {
        Self { folder: Path::new(INSTANCES).join(&name).join(CURRENT), name, is_instance: true }
    }

    /// Every instance that has a folder or an enabled unit: one that lost its folder is missed too.
    pub fn installed() -> Result<Vec<Self>> {
        let mut names = names_in(INSTANCES)?;
        let is_absent = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
        names.retain(|name| {
            let link = Self::instance(name.clone()).folder.symlink_metadata();
            !link.is_err_and(|error| is_absent(error.kind()))
        });
        let units = names_in(ENABLED_UNITS)?;
        let instance =
            |unit: &String| unit.strip_prefix("tunic@")?.strip_suffix(".service").map(String::from);
        names.extend(units.iter().filter_map(instance));
        Ok(names.into_iter().map(Self::instance).collect())
    }

    /// The nodes in `folders`, each under its folder's name.
    pub fn of(folders: &[PathBuf]) -> Result<Vec<Self>> {
        let mut places: Vec<Self> = Vec::new();
        for folder in folders {
            let folder = std::path::absolute(folder)?;
            let named = folder.parent().filter(|_| folder.ends_with(CURRENT)).unwrap_or(&folder);
            let name: String = named.file_name().unwrap_or_default().to_string_lossy().into();
            ensure!(
                places.iter().all(|place| place.name != name),
                "two folders are named {name}; check them one at a time"
            );
            let is_instance = folder == Self::instance(name.clone()).folder;
            let place = Self { name, folder, is_instance };
            place.require_access()?;
            Folder::open(&place.folder)?;
            places.push(place);
        }
        Ok(places)
    }

    /// A folder that we may not read says nothing about its node.
    pub fn require_access(&self) -> Result<()> {
        let denied = self.folder.read_dir().is_err_and(|e| e.kind() == ErrorKind::PermissionDenied);
        ensure!(!denied, "this user may not read {}; run as root", self.folder.display());
        Ok(())
    }

    fn unit(&self) -> Option<String> {
        self.is_instance.then(|| format!("tunic@{}.service", self.name))
    }

    pub fn is_enabled(&self) -> bool {
        self.unit().is_some_and(|unit| Path::new(ENABLED_UNITS).join(unit).is_symlink())
    }

    pub fn wants_standby(&self) -> bool {
        !self.folder.with_file_name(NO_STANDBY).exists()
    }

    /// The policy that the node gets at its next start. A standby's own copy may be older.
    pub fn policy(&self) -> PathBuf {
        let host = Path::new(CONFIGURATION);
        let given = [host.join("instances").join(&self.name).join(POLICY), host.join(POLICY)];
        let given = given.into_iter().find(|path| self.is_instance && path.exists());
        given.unwrap_or_else(|| self.folder.join(POLICY))
    }

    /// How often systemd has restarted the node since somebody started it.
    pub fn restarts(&self) -> Option<u64> {
        let show = ["show", "--value", "--property=NRestarts", "--", &self.unit()?];
        let shown = Command::new("systemctl").args(show).output().ok()?;
        String::from_utf8_lossy(&shown.stdout).trim().parse().ok()
    }
}

fn names_in(folder: &str) -> Result<BTreeSet<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeSet::new()),
        entries => entries
            .and_then(|entries| {
                entries.map(|it| Ok(it?.file_name().to_string_lossy().into())).collect()
            })
            .with_context(|| format!("cannot list {folder}")),
    }
}

/// What hardware enclaves need. `tunic doctor` looks deeper.
#[derive(Default, Serialize, Deserialize)]
pub struct Sgx {
    pub cpu: bool,
    pub enabled: bool,
    pub flc: bool,
    pub device: bool,
    pub aesmd: bool,
    pub epc_bytes: u64,
}

impl Sgx {
    pub fn probe() -> Self {
        let sgx::Cpu { sgx: cpu, enabled, flc, epc_bytes, .. } = sgx::Cpu::probe();
        let (device, aesmd) = (Path::new(sgx::DEVICE).exists(), sgx::aesmd_answers());
        Self { cpu, enabled, flc, device, aesmd, epc_bytes }
    }

    fn parts(&self) -> [(&'static str, bool); 5] {
        let Self { cpu, enabled, flc, device, aesmd, .. } = *self;
        [("cpu", cpu), ("enabled", enabled), ("flc", flc), ("device", device), ("aesmd", aesmd)]
    }

    pub fn missing(&self) -> Vec<&'static str> {
        self.parts().into_iter().filter(|(_, is_there)| !is_there).map(|(part, _)| part).collect()
    }

    pub fn export(&self, metrics: &mut Metrics) {
        for (part, is_there) in self.parts() {
            let help = "Whether the host has this part of SGX support";
            metrics.gauge("tunic_sgx_support", help, &[("part", part)], is_there);
        }
        let help = "The memory that the CPU sets aside for all enclaves";
        metrics.gauge("tunic_sgx_epc_bytes", help, &[], self.epc_bytes);
    }
}
