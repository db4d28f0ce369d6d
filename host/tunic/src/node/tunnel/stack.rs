//! Starts the enclave of secureTCP's stack beside a node's, and ends it after.

use std::process::Stdio;

use anyhow::{Context, Error, Result};
use tunic_sockets_core::join::REFUSED;

use crate::Refused;
use crate::node::clock::Clock;
use crate::node::companion::Companion;
use crate::node::folder::Folder;
use crate::node::memory::Memory;
use crate::node::seccomp;

/// The manifests have this name in them.
pub const LINK: &str = "input/stack";

pub struct Stack {
    pub process: Companion,
    /// What it shares with its program.
    pub memory: Memory,
}

impl Stack {
    /// Starts the stack of the image in `folder`, on `packets` and on the node's `clock`. `None`
    /// if the image has no stack of its own.
    pub fn start(folder: &Folder, packets: &Memory, clock: Option<Clock>) -> Result<Option<Self>> {
        let Some(mut command) = folder.image()?.stack_command(folder.settings.platform)? else {
            return Ok(None);
        };
        let memory = Memory::new("tunic-stack", folder.path(LINK))?;
        memory.file.set_len(size_of::<tunic_sockets_core::channel::Memory>() as u64)?;
        [&memory, packets].into_iter().for_each(|memory| memory.share_with(&mut command));
        // Under Gramine, the manifest does this.
        command.envs([("TUNIC_STACK", LINK), ("TUNIC_PACKETS", super::LINK)]).stdin(Stdio::null());
        seccomp::serve(&mut command, clock, None)?;
        let process = Companion::start("TCP/IP stack", &mut command, folder);
        Ok(Some(Self { process: process.context("this node is on secureTCP")?, memory }))
    }

    /// Makes the `error` of a start a refusal, if it has come of the stack's.
    pub fn blame(&mut self, error: Error) -> Error {
        let mut status = || self.process.exit().ok()??.code();
        if error.is::<Refused>() || status() != Some(REFUSED.into()) {
            return error;
        }
        Refused(format!("the TCP/IP stack refuses {}; its message above says why", super::TUNNEL))
            .into()
    }
}
