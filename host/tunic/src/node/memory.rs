//! Memory that an enclave shares with a process on the host.
//!
//! It has no name. The enclave inherits it, and opens it through a link to its own descriptor,
//! because Gramine maps only paths. To any other enclave that link leads nowhere, so a kill leaves
//! nothing that could mislead the next one.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

/// Above any descriptor that a starting enclave has of its own.
const LOWEST_DESCRIPTOR: i32 = 900;

pub struct Memory {
    pub file: File,
    link: PathBuf,
}

impl Memory {
    /// Makes empty memory, and the link at which the next enclave finds it.
    pub fn new(name: &str, link: PathBuf) -> Result<Self> {
        let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .and_then(|memory| fcntl_dupfd_cloexec(memory, LOWEST_DESCRIPTOR))
            .map(File::from)
            .context("cannot make the sockets' memory; allow at least 1024 open files")?;
        let memory = Self { file, link };
        memory.withdraw();
        symlink(format!("/proc/self/fd/{}", memory.file.as_raw_fd()), &memory.link)
            .with_context(|| format!("cannot make the link {}", memory.link.display()))?;
        Ok(memory)
    }

    /// Lets the process that `command` starts inherit the memory.
    pub fn share_with(&self, command: &mut Command) {
        let memory = self.file.as_raw_fd();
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
}
