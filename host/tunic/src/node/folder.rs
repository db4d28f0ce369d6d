//! A node's folder: the operator's files, the node's own image, and the enclave's folders.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tunic_attest::policy::PolicyFile;
use tunic_attest::{Collateral, PolicyRoot, Role, SignedPolicy, SimulatedCpu};
use tunic_common::{files, text};
use tunic_protocol::PlatformKind;
use tunic_protocol::mailbox::{Setup, Status};
use tunic_protocol::{Stage, layout};
use tunic_simulation::Vendor;
use tunic_torrc::staged;

use crate::Refused;
use crate::image::{self, Image};
use crate::simulate;

pub const TORRC: &str = "torrc";
pub const WEB_SETTINGS: &str = "web.toml";
pub const CHAIN: &str = "chain.pem";
pub const POLICY: &str = "policy.json";
pub const COLLATERAL: &str = "collateral.json";
pub const CPU: &str = "cpu.json";
const SETTINGS: &str = "node.json";

/// The most that we read of a file whose format has no limit of its own.
pub const MAX_TEXT_LEN: usize = 1 << 20;

const RECOVERY_SUFFIX: &str = ".gramine.recovery";

/// What the host remembers of a node. The enclave goes by its sealed record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub platform: PlatformKind,
    #[serde(flatten)]
    pub setup: Setup,
}

/// The options that make a node. On one that exists, they replace its files.
#[derive(Clone, Default, clap::Args)]
pub struct NewNode {
    /// For life: relay (exits too), bridge, authority, onion, client, web or tls
    #[arg(long)]
    pub role: Option<Role>,
    /// For life: the root of the policies that the node follows [default: that of --policy]
    #[arg(long, value_name = "HEX")]
    pub root: Option<PolicyRoot>,
    /// For life: sgx, or a SIMULATED platform: emulated, direct or native [default: sgx]
    #[arg(long)]
    pub platform: Option<PlatformKind>,
    /// For life: the image to copy [default: the one that came with this command]
    #[arg(long, value_name = "DIR")]
    pub image: Option<PathBuf>,
    /// Copy this signed policy to DIR/policy.json
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Copy this collateral to DIR/collateral.json
    #[arg(long, value_name = "FILE")]
    pub collateral: Option<PathBuf>,
    /// Copy this torrc to DIR/torrc, where its paths and includes keep their meaning
    #[arg(long, value_name = "FILE")]
    pub torrc: Option<PathBuf>,
    /// Copy this web server's settings to DIR/web.toml
    #[arg(long, value_name = "FILE")]
    pub web: Option<PathBuf>,
    /// Copy this web server's certificates to DIR/chain.pem
    #[arg(long, value_name = "FILE")]
    pub chain: Option<PathBuf>,
    /// The SIMULATED CPU, from `tunic simulate cpu` [default: one under a root in DIR/vendor]
    #[arg(long, value_name = "FILE")]
    pub cpu: Option<PathBuf>,
}

impl NewNode {
    /// The settings that these options ask for, with those of `existing` filling the gaps.
    fn settings(&self, existing: Option<Settings>, is_blank: bool) -> Result<Settings> {
        let policy_root = |path: &PathBuf| -> Result<PolicyRoot> {
            let bytes = text::read("policy", path, SignedPolicy::MAX_LEN)?;
            PolicyFile::parse(&bytes)
                .map(|file| file.root())
                .with_context(|| format!("cannot use {}", path.display()))
        };
        let in_policy = self.policy.as_ref().map(policy_root).transpose()?;
        // Options that would make a node in an empty folder mean the same in a blank one.
        let afresh = in_policy.filter(|_| is_blank && self.role.is_some());
        let root = self.root.or(afresh).or(existing.map(|s| s.setup.root)).or(in_policy);
        let root = root.context("a new node needs --root or --policy; see `tunic policy init`")?;
        if let Some(other) = in_policy.filter(|other| *other != root) {
            return Err(
                Refused(format!("that policy is under the root {other}, not {root}")).into()
            );
        }
        let role = self.role.or(existing.map(|s| s.setup.role));
        let role = role.context("a new node needs --role, which it keeps for life")?;
        let platform = self.platform.or(existing.map(|s| s.platform)).unwrap_or(PlatformKind::Sgx);
        Ok(Settings { platform, setup: Setup { root, role } })
    }
}

#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
    pub settings: Settings,
}

impl Folder {
    pub fn exists(path: &Path) -> bool {
        path.join(SETTINGS).exists()
    }

    pub fn open(path: &Path) -> Result<Self> {
        ensure!(
            Self::exists(path),
            "there is no node in {}; `tunic init` makes one",
            path.display()
        );
        let file = path.join(SETTINGS);
        let settings = serde_json::from_slice(&files::read("settings", &file, MAX_TEXT_LEN)?)
            .with_context(|| format!("{} is damaged", file.display()))?;
        Ok(Self { root: std::path::absolute(path)?, settings })
    }

    /// Opens the node in `path`, making its folder first if need be. Safe to repeat after a kill.
    pub fn prepare(path: &Path, new: &NewNode) -> Result<Self> {
        let existing = Self::exists(path).then(|| Self::open(path)).transpose()?;
        let is_blank = existing.as_ref().is_some_and(Self::is_blank);
        let existing = existing.map(|folder| folder.settings);
        let settings = new.settings(existing, is_blank)?;
        let other = existing.filter(|old| *old != settings);
        if let Some(Settings { platform, setup }) = other.filter(|_| !is_blank) {
            return Err(Refused(format!(
                "the node in {} has the role {}, the root {} and the platform {platform} for \
                 life; use a new folder",
                path.display(),
                setup.role,
                setup.root
            ))
            .into());
        }

        if existing.is_none() || is_blank {
            new.require_fits(path, settings.setup.role)?;
        }

        let folder = Self { root: std::path::absolute(path)?, settings };
        let (program, present) = (settings.setup.role.program(), folder.image().ok());
        let is_unfit = |image: &Image| image.name() != program && folder.is_blank();
        let starts_over = other.is_some() || present.as_ref().is_some_and(is_unfit);
        let image = (starts_over || present.is_none())
            .then(|| Image::find_for(program, new.image.as_deref()))
            .transpose()?;
        image.iter().try_for_each(|image| image.require(settings.platform))?;
        if starts_over {
            for name in [layout::RECORD, layout::STATUS] {
                fs::remove_file(folder.path(name)).ok();
            }
            present.map_or(Ok(()), Image::remove)?;
        }
        for name in [staged::INPUT_FILES, layout::OUTPUT, layout::SEAL, layout::SEALED] {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder.path(name));
            made.with_context(|| format!("cannot make a node's folder in {}", path.display()))?;
        }
        image.iter().try_for_each(|image| image.copy_to(&folder.path(image::IN_NODE)).map(drop))?;
        folder.copy_in(new)?;
        files::write(&folder.path(SETTINGS), serde_json::to_string_pretty(&settings)? + "\n")?;
        folder.root.parent().map_or(Ok(()), files::sync_folder)?;
        Ok(folder)
    }

    /// Whether nothing has come of the folder yet, as after a first `init` that failed. Such a
    /// folder is bound to no role, root or platform.
    fn is_blank(&self) -> bool {
        let has_keys = fs::read_dir(self.path(layout::SEALED)).is_ok_and(|it| it.count() > 0);
        // Without a status, the host cannot tell what a record holds.
        let is_known = self.status().is_some() || !self.path(layout::RECORD).exists();
        is_known && self.is_unborn() && !has_keys
    }

    /// Copies the files that `new` names into the folder.
    pub fn copy_in(&self, new: &NewNode) -> Result<()> {
        new.cpu.as_deref().map_or(Ok(()), |cpu| self.require_own_cpu(cpu))?;
        for (what, from, to, limit) in [
            ("policy", &new.policy, POLICY, SignedPolicy::MAX_LEN),
            ("collateral", &new.collateral, COLLATERAL, Collateral::MAX_LEN),
            ("settings", &new.web, WEB_SETTINGS, MAX_TEXT_LEN),
            ("chain", &new.chain, CHAIN, MAX_TEXT_LEN),
            ("simulated CPU", &new.cpu, CPU, MAX_TEXT_LEN),
        ] {
            if let Some(from) = from {
                files::write(&self.path(to), text::read(what, from, limit)?)?;
            }
        }
        new.torrc.as_deref().map_or(Ok(()), |torrc| self.copy_torrc(torrc))?;
        if self.settings.platform != PlatformKind::Sgx && !self.path(CPU).exists() {
            let vendor = Vendor::generate(tunic_common::now());
            simulate::save_vendor(&self.path("vendor"), &vendor)?;
            simulate::save_cpu(&self.path(CPU), &vendor.new_cpu(0, Vendor::CURRENT_LEVEL))?;
        }
        Ok(())
    }

    /// The node's file may be the only copy of the CPU to which its state is sealed.
    fn require_own_cpu(&self, offered: &Path) -> Result<()> {
        let secret = |path: &Path| {
            let cpu: SimulatedCpu = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
            Some(cpu.seal_secret.0.to_vec())
        };
        let own = secret(&self.path(CPU)).filter(|_| self.path(layout::RECORD).exists());
        ensure!(
            own.is_none() || own == secret(offered),
            Refused(format!(
                "{} is another CPU than this node's state is sealed to; drop --cpu, or move the \
                 node with `tunic handover`",
                offered.display()
            ))
        );
        Ok(())
    }

    /// Whether it has a `web.toml` and a certificate, in place of a torrc.
    pub fn is_web(&self) -> bool {
        matches!(self.settings.setup.role, Role::Web | Role::Tls)
    }

    pub fn is_tls(&self) -> bool {
        self.settings.setup.role == Role::Tls
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn image(&self) -> Result<Image> {
        Image::find(Some(&self.path(image::IN_NODE)))
    }

    /// What the enclave last said of itself.
    pub fn status(&self) -> Option<Status> {
        serde_json::from_slice(&fs::read(self.path(layout::STATUS)).ok()?).ok()
    }

    /// Whether the node has shown no identity yet.
    pub fn is_unborn(&self) -> bool {
        self.status().is_none_or(|status| status.stage == Stage::Unborn)
    }

    pub fn has_passphrase(&self) -> bool {
        self.status().is_some_and(|status| status.has_passphrase)
    }

    /// Restores the mode of the sealed folders after a careless copy. In an image of release
    /// b29064b, tor would otherwise change it from inside, which crashes Gramine.
    pub fn mend_modes(&self) {
        walk(&self.path(layout::SEALED), &|path| {
            if fs::metadata(path)
                .is_ok_and(|m| m.is_dir() && m.permissions().mode() & 0o777 != 0o700)
            {
                fs::set_permissions(path, Permissions::from_mode(0o700)).ok();
            }
        });
    }

    /// Removes the recovery files that Gramine leaves behind a deleted file, and the folders that
    /// only they kept. No enclave may be running.
    pub fn sweep(&self) {
        walk(&self.path(layout::SEALED), &|path| {
            match path.to_str().and_then(|path| path.strip_suffix(RECOVERY_SUFFIX)) {
                Some(owner) if !Path::new(owner).exists() => fs::remove_file(path).ok(),
                _ => fs::remove_dir(path).ok(),
            };
        });
    }
}

/// Visits everything under `folder`, children first.
fn walk(folder: &Path, visit: &dyn Fn(&Path)) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            walk(&entry.path(), visit);
        }
        visit(&entry.path());
    }
}
