//! `tunic reload`: what SIGHUP does, with the node's verdict as the exit status.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tunic_common::Outcome;

use super::folder::Folder;
use super::run;

#[derive(clap::Args)]
#[command(after_help = "What the node refuses changes nothing, and it runs on.")]
pub struct Args {
    /// The node's folder
    dir: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let folder = Folder::open(&self.dir)?;
        ensure!(
            folder.is_running()?,
            "no node is running in {}; `tunic run` reads its files as it starts",
            self.dir.display()
        );
        run::reload(&folder, true).map(|()| Outcome::Fine)
    }
}
