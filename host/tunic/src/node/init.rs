//! `tunic init`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tunic_attest::Role;
use tunic_common::Outcome;
use tunic_protocol::mailbox::{Order, Status};

use super::folder::{Folder, NewNode, TORRC, WEB_SETTINGS};
use super::{console, onion, report};
use crate::Refused;

/// Run again, it shows the same identity.
#[derive(clap::Args)]
pub struct Args {
    /// The node's folder
    dir: PathBuf,
    #[command(flatten)]
    new: NewNode,
    /// First put the keys under a passphrase, typed at the firmware's keyboard
    #[arg(long)]
    passphrase: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let folder = Folder::prepare(&self.dir, &self.new)?;
        let sets_passphrase = self.passphrase && !folder.has_passphrase();
        let stop_first = Refused("stop the node before you give it a passphrase".into());
        ensure!(!sets_passphrase || !folder.is_running()?, stop_first);
        console::explain_prompts(&folder, sets_passphrase);
        let status = init_with(&folder, self.passphrase)?;
        ensure!(status.has_passphrase || !self.passphrase, "the node has set no passphrase");
        report::print(&folder, status, self.json)
    }
}

/// Makes the keys that the node in `folder` lacks.
pub fn init(folder: &Folder) -> Result<Status> {
    init_with(folder, false)
}

fn init_with(folder: &Folder, passphrase: bool) -> Result<Status> {
    let mut onion_services = Vec::new();
    if folder.settings.setup.role == Role::Onion && folder.path(TORRC).exists() {
        let services = folder.read_torrc()?.services;
        folder.add_private_services(onion::with_clients(&services))?;
        onion_services.extend(services.into_keys());
    }
    if folder.is_web() && folder.path(WEB_SETTINGS).exists() && !folder.is_running()? {
        folder.stage_settings(false)?;
    }
    folder.ask(Order::Init { services: onion_services, passphrase })
}
