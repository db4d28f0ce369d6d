//! The host: where its nodes are, and what systemd knows of them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, Mode, OFlags, flock};
use rustix::io::Errno;
use tunic_attest::SealError;
use tunic_common::text::excerpt;
use tunic_protocol::layout;
use tunic_protocol::mailbox::Response;

use crate::node::LOCK;
use crate::node::folder::{Folder, POLICY};

const INSTANCES: &str = "/var/lib/tunic";
const CURRENT: &str = "current";
const NO_STANDBY: &str = "no-standby";
const CONFIGURATION: &str = "/etc/tunic";
const RENEWALS: &str = "/var/lib/tunic-acme/instances";
const ENABLED_UNITS: &str = "/etc/systemd/system/multi-user.target.wants";
pub const NODE_UNIT: &str = "tunic";
const TRANSPORT_UNIT: &str = "tunic-obfs4";

/// More than any of a node's files may hold.
const MAX_FILE_LEN: u64 = 8 << 20;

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

    /// The nodes that the user has named.
    pub fn of(given: &[PathBuf]) -> Result<Vec<Self>> {
        let mut places: Vec<Self> = Vec::new();
        for given in given {
            let place = Self::find(given)?;
            ensure!(
                places.iter().all(|other| other.name != place.name),
                "two folders are named {}; check them one at a time",
                place.name
            );
            places.push(place);
        }
        Ok(places)
    }

    /// A node's folder, a home with a link `current` to one, or else an instance's name.
    fn find(given: &Path) -> Result<Self> {
        let mut folder = std::path::absolute(given)?;
        if !Folder::exists(&folder) && Folder::exists(&folder.join(CURRENT)) {
            folder.push(CURRENT);
        }
        let (real, is_node) = (folder.canonicalize().ok(), Folder::exists(&folder));
        let mut instances = Self::installed().unwrap_or_default();
        // An instance that has lost its folder is found too, and then shown as down.
        let is_meant = |it: &Self| match is_node {
            true => it.folder.canonicalize().ok() == real,
            false => {
                given == Path::new(&it.name)
                    || [&folder, &folder.join(CURRENT)].contains(&&it.folder)
            }
        };
        if let Some(index) = instances.iter().position(is_meant) {
            return Ok(instances.swap_remove(index));
        }

        let named = folder.parent().filter(|_| folder.ends_with(CURRENT)).unwrap_or(&folder);
        let name = named.file_name().unwrap_or_default().to_string_lossy().into();
        let place = Self { name, folder, is_instance: false };
        place.require_access()?;
        let names: Vec<_> = instances.iter().map(|it| excerpt(&it.name)).collect();
        ensure!(
            is_node,
            "there is no node in {}, nor an instance of that name; this host has {}",
            place.folder.display(),
            if names.is_empty() {
                "none, so name a node's folder".into()
            } else {
                names.join(", ")
            }
        );
        Ok(place)
    }

    /// A folder that we may not read says nothing about its node.
    pub fn require_access(&self) -> Result<()> {
        let denied = self.folder.read_dir().is_err_and(|e| e.kind() == ErrorKind::PermissionDenied);
        ensure!(!denied, "this user may not read {}; run as root", self.folder.display());
        Ok(())
    }

    /// Opens a file in the folder. A link to another user's file counts as missing.
    pub fn open(&self, name: &str) -> Option<File> {
        // An instance's user controls `current` too.
        let home = self.folder.parent().filter(|_| self.is_instance).unwrap_or(&self.folder);
        let file = open_regular(&self.folder.join(name))?;
        [0, home.metadata().ok()?.uid()].contains(&file.metadata().ok()?.uid()).then_some(file)
    }

    /// This instance's unit of the template `kind`.
    pub fn unit(&self, kind: &str) -> Option<String> {
        self.is_instance.then(|| format!("{kind}@{}.service", self.name))
    }

    fn has_enabled(&self, kind: &str) -> bool {
        self.unit(kind).is_some_and(|unit| Path::new(ENABLED_UNITS).join(unit).is_symlink())
    }

    fn ask_systemd(&self, kind: &str, property: &str) -> Option<String> {
        let show = ["show", "--value", "--property", property, "--", &self.unit(kind)?];
        let shown = Command::new("systemctl").args(show).output().ok()?;
        Some(String::from_utf8_lossy(&shown.stdout).trim().into())
    }

    pub fn is_running(&self) -> bool {
        // An enclave holds this lock for as long as it lives. We let go of it at once.
        let try_lock = |file| flock(file, FlockOperation::NonBlockingLockShared);
        self.open(LOCK).map(try_lock) == Some(Err(Errno::WOULDBLOCK))
    }

    /// Whether its enclave last found that this machine cannot open its state.
    pub fn is_sealed_elsewhere(&self) -> bool {
        let response = serde_json::from_slice::<Response>(&contents(self.open(layout::RESPONSE)));
        response.is_ok_and(|it| it.error == Some(SealError::OtherCpu.to_string()))
    }

    pub fn is_enabled(&self) -> bool {
        self.has_enabled(NODE_UNIT)
    }

    /// Whether a bridge's transport runs, if it has one.
    pub fn transport_runs(&self) -> Option<bool> {
        let runs = || self.ask_systemd(TRANSPORT_UNIT, "SubState").as_deref() == Some("running");
        self.has_enabled(TRANSPORT_UNIT).then(runs)
    }

    /// The metrics of the last run of `tunic-acme@NAME.service`, if its certificate renews by itself.
    pub fn renewal(&self) -> Option<File> {
        let file = Path::new(RENEWALS).join(&self.name).join("metrics.prom");
        self.is_instance.then(|| open_regular(&file))?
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
        self.ask_systemd(NODE_UNIT, "NRestarts")?.parse().ok()
    }
}

/// Opens nothing that could make us wait, such as a FIFO in a file's place.
pub fn open_regular(path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

/// Empty for a file that cannot be read.
pub fn contents(file: Option<File>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let read = file.map(|file| file.take(MAX_FILE_LEN).read_to_end(&mut bytes));
    if matches!(read, Some(Ok(_))) { bytes } else { Vec::new() }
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
