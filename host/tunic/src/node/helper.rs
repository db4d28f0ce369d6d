//! Starts the socket helper beside an enclave, and ends it after. On secureTCP, the helper keeps
//! only loopback and Unix sockets, and the forwarder gets the rest.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use tunic_common::Outcome;
use tunic_protocol::PlatformKind;
use tunic_socket_helper::{FAREWELL_TIMEOUT, READY};

use super::folder::Folder;
use super::memory::Memory;
use super::tunnel;
use crate::process;

/// The manifest has this name in it.
const LINK: &str = "input/sockets";

/// The socket layer, in the node's folder.
const LAYER: &str = "image/lib/libtunic_sockets.so";

/// `tunic socket-helper`: serves the memory on its standard input.
pub fn serve() -> Result<Outcome> {
    tunic_socket_helper::serve(io::stdin().as_fd(), io::stdout()).map(|()| Outcome::Fine)
}

pub struct Helper {
    process: Child,
    sockets: Memory,
    packets: Option<Memory>,
    is_native: bool,
}

impl Helper {
    /// Starts a helper for the next enclave in `folder`, whose lock the caller holds.
    pub fn start(folder: &Folder, tunnel: Option<tunnel::Settings>) -> Result<Self> {
        let packets = tunnel.map(|settings| tunnel::attach(folder, settings)).transpose()?;
        let sockets = Memory::new("tunic-sockets", folder.path(LINK))?;
        // Unlike the path of our program, this one outlasts an upgrade.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("tunic").arg("socket-helper").current_dir(folder.path("")).process_group(0);
        command.stdin(sockets.file.try_clone()?).stdout(Stdio::piped());
        let process = process::die_with_parent(&mut command).spawn();
        let process = process.context("cannot start the socket helper")?;
        let is_native = folder.settings.platform == PlatformKind::Native;
        let mut helper = Self { process, sockets, packets, is_native };

        let mut said = [0; READY.len()];
        let is_ready =
            helper.process.stdout.as_mut().is_some_and(|s| s.read_exact(&mut said).is_ok());
        ensure!(is_ready, "the socket helper did not start; its message above says why");
        Ok(helper)
    }

    /// The memory that the enclave shares with the forwarder, if it is on secureTCP.
    pub fn packets(&self) -> Option<&File> {
        self.packets.as_ref().map(|memory| &memory.file)
    }

    fn memories(&self) -> impl Iterator<Item = &Memory> {
        [&self.sockets].into_iter().chain(&self.packets)
    }

    /// Lets the process that `command` starts inherit the memory.
    pub fn share_with(&self, command: &mut Command) {
        self.memories().for_each(|memory| memory.share_with(command));
        if self.is_native {
            // Under Gramine, the manifest does this. A program's own library passes calls on to
            // the layer, so it comes first.
            let others = command.get_envs().filter(|(name, _)| *name == "LD_PRELOAD");
            let others = others.filter_map(|(_, value)| value).flat_map(|it| [it, ":".as_ref()]);
            let preload: OsString = others.chain([LAYER.as_ref()]).collect();
            command.env("LD_PRELOAD", preload);
            command.envs([("TUNIC_SOCKETS", LINK), ("TUNIC_PACKETS", tunnel::LINK)]);
        }
    }

    /// Removes the links, which an enclave needs only as it starts.
    pub fn withdraw(&self) {
        self.memories().for_each(Memory::withdraw);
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
