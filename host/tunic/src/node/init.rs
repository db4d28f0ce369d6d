//! `tunic init`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tunic_attest::Role;
use tunic_common::Outcome;
use tunic_node::mailbox::{Order, Status};

use super::folder::{Folder, NewNode, TORRC, WEB_SETTINGS};
use super::{console, report};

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
        console::explain_prompts(&folder, self.passphrase && !folder.has_passphrase());
        let status = init_with(&folder, self.passphrase)?;
        ensure!(status.has_passphrase || !self.passphrase, "this node's build has no passphrases");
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
        onion_services.extend(folder.read_torrc()?.authorized_clients.into_keys());
    }
    if folder.is_web() && folder.path(WEB_SETTINGS).exists() && !folder.is_running()? {
        folder.stage_settings(false)?;
    }
    folder.ask(Order::Init { onion_services, passphrase })
}
