//! Starts the socket helper beside an enclave, and ends it after.
//!
//! The shared memory has no name. The enclave inherits it, and opens it through a link to its own
//! descriptor, because Gramine maps only paths. To any other enclave that link leads nowhere, so a
//! kill leaves nothing that could mislead the next one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::symlink;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use tunic_common::Outcome;
use tunic_sockets::{FAREWELL_TIMEOUT, READY};

use super::folder::Folder;
use crate::process;

/// The manifest has this name in it.
const LINK: &str = "input/sockets";

/// Above any descriptor that a starting enclave has of its own.
const LOWEST_DESCRIPTOR: i32 = 900;

/// `tunic socket-helper`: serves the memory on its standard input.
pub fn serve() -> Result<Outcome> {
    tunic_sockets::serve(io::stdin().as_fd(), io::stdout()).map(|()| Outcome::Fine)
}

pub struct Helper {
    process: Child,
    memory: File,
    link: PathBuf,
}

impl Helper {
    /// Starts a helper for the next enclave in `folder`, whose lock the caller holds.
    pub fn start(folder: &Folder) -> Result<Self> {
        let memory = memfd_create("tunic-sockets", MemfdFlags::CLOEXEC)
            .and_then(|memory| fcntl_dupfd_cloexec(memory, LOWEST_DESCRIPTOR))
            .map(File::from)
            .context("cannot make the sockets' memory; allow at least 1024 open files")?;
        // Unlike the path of our program, this one outlasts an upgrade.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("tunic").arg("socket-helper").current_dir(folder.path("")).process_group(0);
        command.stdin(memory.try_clone()?).stdout(Stdio::piped());
        let process = process::die_with_parent(&mut command).spawn();
        let process = process.context("cannot start the socket helper")?;
        let mut helper = Self { process, memory, link: folder.path(LINK) };

        let mut said = [0; READY.len()];
        let is_ready =
            helper.process.stdout.as_mut().is_some_and(|s| s.read_exact(&mut said).is_ok());
        ensure!(is_ready, "the socket helper did not start; its message above says why");
        helper.withdraw();
        symlink(format!("/proc/self/fd/{}", helper.memory.as_raw_fd()), &helper.link)
            .with_context(|| format!("cannot make the link {}", helper.link.display()))?;
        Ok(helper)
    }

    /// Lets the process that `command` starts inherit the memory.
    pub fn share_with(&self, command: &mut Command) {
        let memory = self.memory.as_raw_fd();
        // SAFETY: the descriptor is open while we start the process, and the closure makes one
        // system call.
        unsafe {
            command.pre_exec(move || {
                Ok(fcntl_setfd(BorrowedFd::borrow_raw(memory), FdFlags::empty())?)
            })
        };
    }

    /// Removes the link, which an enclave needs only as it starts.
    pub fn withdraw(&self) {
        fs::remove_file(&self.link).ok();
    }

    /// After the enclave's end: lets the helper send the rest, and fails if it was killed.
    pub fn finish(mut self) -> Result<()> {
        let exit = process::wait(2 * FAREWELL_TIMEOUT, || Ok(self.process.try_wait()?))?;
        let killed = exit.filter(|exit| exit.signal().is_some());
        killed.map_or(Ok(()), |exit| {
            bail!("the socket helper ended ({exit}), and the enclave with it")
        })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
