//! Tries things as the users that nodes run as. Root can open what they cannot.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, anyhow};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use super::finding::Finding;
use super::sgx::DEVICE;
use crate::process::output_of;

pub const INSTANCES: &str = "/etc/tunic/instances";

pub struct User {
    pub name: String,
    uid: Uid,
    /// The primary group comes first.
    groups: Vec<Gid>,
}

impl User {
    /// The users in `names`; failing that those of the instances; failing that ourselves.
    pub fn named_or_usual(names: &[String]) -> Result<Vec<Self>> {
        let mut users = names.iter().map(|name| Self::find(name)).collect::<Result<Vec<_>>>()?;
        if users.is_empty() {
            let instances = fs::read_dir(INSTANCES).into_iter().flatten().flatten();
            let names = instances.map(|it| format!("_tunic-{}", it.file_name().to_string_lossy()));
            users.extend(names.filter_map(|name| Self::find(&name).ok()));
            users.sort_by_key(|user| user.name.clone());
        }
        if users.is_empty() {
            let uid = geteuid();
            let name = id("-un", &uid.as_raw().to_string()).unwrap_or("this user".into());
            users.push(Self { name, uid, groups: Vec::new() });
        }
        Ok(users)
    }

    fn find(name: &str) -> Result<Self> {
        let uid = id("-u", name).map_err(|_| anyhow!("there is no user {name}; check --user"))?;
        let groups = id("-G", name)?;
        let groups = groups.split(' ').map(|gid| Ok(Gid::from_raw(gid.parse()?)));
        Ok(Self {
            name: name.into(),
            uid: Uid::from_raw(uid.parse()?),
            groups: groups.collect::<Result<_>>()?,
        })
    }

    /// Runs `work` with this user's rights alone. `None` if we may not take them on.
    pub fn attempt<T>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send,
    ) -> Result<Option<io::Result<()>>> {
        if self.uid == geteuid() || !geteuid().is_root() {
            return Ok((self.uid == geteuid()).then(|| work().map(drop)));
        }
        // To the kernel, each thread has its own user.
        let as_user = || -> Result<_> {
            set_thread_groups(&self.groups)?;
            set_thread_gid(*self.groups.first().context("the user has no group")?)?;
            set_thread_uid(self.uid)?;
            Ok(Some(work().map(drop)))
        };
        let result = thread::scope(|scope| scope.spawn(as_user).join().ok());
        result.context("a thread failed")?.with_context(|| format!("cannot become {}", self.name))
    }
}

fn id(option: &str, user: &str) -> Result<String> {
    Ok(output_of(Command::new("id").args([option, "--", user]))?.trim().into())
}

pub fn check_device(users: &[User], has_device: bool) -> Result<Finding> {
    if !has_device {
        return Ok(Finding::skipped(format!("needs {DEVICE}")));
    }
    for user in users {
        let name = &user.name;
        match user.attempt(|| File::options().read(true).write(true).open(DEVICE))? {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                let detail = format!("{name} cannot open {DEVICE}: {error}");
                return Ok(Finding::failed(detail, fix_for(user, &error)?));
            }
            None => {
                let detail = format!("only root can try {DEVICE} as {name}");
                return Ok(Finding::warning(detail, "Run `sudo tunic doctor`."));
            }
        }
    }
    if users.iter().all(|user| user.uid.is_root()) {
        let detail = format!("root can open {DEVICE}, which says nothing of a node's user");
        return Ok(Finding::warning(detail, "Name that user with --user."));
    }
    let names: Vec<_> = users.iter().map(|user| user.name.as_str()).collect();
    Ok(Finding::ok(format!("{} can open {DEVICE}", names.join(", "))))
}

fn fix_for(user: &User, error: &io::Error) -> Result<String> {
    let device = fs::metadata(DEVICE)?;
    let is_mode = error.raw_os_error() == Some(rustix::io::Errno::ACCESS.raw_os_error());
    Ok(if error.kind() != ErrorKind::PermissionDenied {
        "The driver refuses: see `dmesg | grep -i sgx`.".into()
    } else if !is_mode {
        "Allow the device in the container's or the unit's device policy.".into()
    } else if device.gid() == 0 || device.mode() & 0o060 != 0o060 {
        format!(
            "Give the device the group sgx and the mode 0660, as udev's own rule does: \
             `groupadd --system --force sgx && udevadm trigger {DEVICE}`."
        )
    } else {
        let group = output_of(Command::new("stat").args(["-L", "--format=%G", DEVICE]))?;
        format!("Run `usermod -aG {} {}`, then restart its node.", group.trim(), user.name)
    })
}
