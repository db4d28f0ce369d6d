//! The host's side of a node on secureTCP: docs/secure-tcp.md.

mod attachment;
pub mod offer;
mod resolver;
mod settings;
pub mod stack;

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};
use rustix::fs::{SealFlags, fcntl_add_seals};
use tunic_common::files;
use tunic_protocol::layout;
use tunic_stack_core::packets;
use tunic_torrc::staged;

pub use attachment::Attachment;
pub use settings::{Settings, TUNNEL};

use super::folder::Folder;
use super::memory::Memory;
use crate::Refused;
use crate::torrc::StagedText;

/// The stack's manifest has this name in it.
pub const LINK: &str = "input/packets";

impl Folder {
    /// The settings in the node's `tunnel.toml`, if it has one.
    pub fn tunnel(&self) -> Result<Option<Settings>> {
        Settings::read(&self.path(""))
    }

    /// Takes the settings of `old`, unless this node has its own, or an identity already.
    pub fn inherit_tunnel(&self, old: &Self) -> Result<()> {
        if self.is_unborn()
            && self.path(TUNNEL).symlink_metadata().is_err()
            && old.tunnel()?.is_some()
        {
            files::write(&self.path(TUNNEL), fs::read(old.path(TUNNEL))?)?;
        }
        Ok(())
    }

    /// Stages the tunnel's settings, or their absence, for an enclave that is about to run.
    pub fn stage_tunnel(&self) -> Result<Option<Settings>> {
        let (settings, staged) = (self.tunnel()?, self.path(layout::TUNNEL));
        match &settings {
            Some(settings) => files::write(&staged, serde_json::to_vec(settings)?)?,
            None => match fs::remove_file(&staged) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => result.with_context(|| format!("cannot remove {}", staged.display()))?,
            },
        }
        Ok(settings)
    }

    /// Refuses if the settings are no longer those with which the running node started.
    pub fn require_same_tunnel(&self) -> Result<()> {
        let wanted = self.tunnel()?.as_ref().map(serde_json::to_vec).transpose()?;
        let message = format!("a change of {TUNNEL} needs a restart");
        ensure!(wanted == fs::read(self.path(layout::TUNNEL)).ok(), Refused(message));
        Ok(())
    }
}

/// Refuses a listener that no later start could open either.
fn require_inner_listeners(folder: &Folder, settings: &Settings) -> Result<()> {
    let torrc = StagedText::parse(&fs::read(folder.path(staged::TORRC)).unwrap_or_default());
    for (option, address) in torrc.listeners() {
        let ip = address.ip();
        let is_inner = settings.inner.addresses().any(|inner| inner == ip);
        let message = format!(
            "{option} is on {ip}, which is not among the addresses in {TUNNEL}; correct one of \
             the two, or mark an address that is only published with NoListen"
        );
        ensure!(is_inner || ip.is_loopback() || ip.is_unspecified(), Refused(message));
    }
    Ok(())
}

/// Makes the packet memory for the next enclave in `folder`, and has the forwarder serve it.
pub fn attach(folder: &Folder, mut settings: Settings) -> Result<(Memory, Attachment)> {
    require_inner_listeners(folder, &settings)?;
    resolver::warn(folder);
    let memory = Memory::new("tunic-packets", folder.path(LINK))?;
    memory.file.set_len(size_of::<packets::Memory>() as u64)?;
    // The forwarder serves other nodes too, and memory that shrank would crash it.
    fcntl_add_seals(&memory.file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    settings.socket = folder.path("").join(settings.socket);
    let attachment = Attachment::keep(settings, memory.file.try_clone()?)
        .inspect_err(|_| memory.withdraw())
        .context("this node is on secureTCP, and cannot attach to its forwarder")?;
    Ok((memory, attachment))
}
