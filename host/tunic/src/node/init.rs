//! `tunic init`.

use std::path::PathBuf;

use anyhow::Result;
use tunic_attest::Role;
use tunic_common::Outcome;
use tunic_node::mailbox::{Order, Status};

use super::folder::{Folder, NewNode, TORRC};
use super::report;

/// Run again, it shows the same identity.
#[derive(clap::Args)]
pub struct Args {
    /// The node's folder
    dir: PathBuf,
    #[command(flatten)]
    new: NewNode,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let folder = Folder::prepare(&self.dir, &self.new)?;
        report::print(&folder, init(&folder)?, self.json)
    }
}

/// Makes the keys that the node in `folder` lacks.
pub fn init(folder: &Folder) -> Result<Status> {
    let mut onion_services = Vec::new();
    if folder.settings.setup.role == Role::Onion && folder.path(TORRC).exists() {
        onion_services.extend(folder.read_torrc()?.authorized_clients.into_keys());
    }
    folder.ask(Order::Init { onion_services })
}
