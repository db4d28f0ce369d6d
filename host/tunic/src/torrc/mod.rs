//! Reads an operator's torrc: checks it, migrates it and stages it for the enclave.
//!
//! None of this is trusted. It asks tor to read the file and the enclave's own table to judge it,
//! so that the operator hears every cause, with its file and line, before anything starts.

pub mod bandwidth;
mod bridge;
mod check;
mod clients;
mod descriptor;
mod encoding;
mod faults;
mod flatten;
mod geoip;
mod inputs;
mod migrate;
pub mod names;
mod onion_files;
mod options;
mod relocate;
mod report;
mod role;
mod slips;
mod stage;
#[cfg(test)]
mod tests;
mod text;
mod tor;
mod verify;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tunic_common::{Outcome, print_report};
pub use tunic_torrc::Placement;
use tunic_torrc::Role;

pub use clients::{CLIENTS, NOBODY, PUBLIC, Service};
use flatten::Torrc;
pub use onion_files::{OnionFiles, front_ends};
pub use relocate::{Relocated, relocate};
pub use stage::{Staged, stage};
pub use text::StagedText;

use crate::node::folder::{Folder, TORRC};

/// The file beside a torrc that puts its node on secureTCP.
pub const TUNNEL: &str = "tunnel.toml";

/// The role that the torrc in `file` describes.
pub fn role_of(tor: &Path, file: &Path) -> Result<Role> {
    Ok(role::infer(&Torrc::read(tor, file)?.entries))
}

/// The onion services of the torrc in `file`, which is not judged.
pub fn services_of(tor: &Path, file: &Path) -> Result<BTreeMap<String, Service>> {
    clients::services(&Torrc::read(tor, file)?)
}

/// Fails if `file` is a node's own torrc, and its services' folders would keep that from starting.
fn check_services(file: &Path, torrc: &Torrc) -> Result<()> {
    let dir = file.with_file_name(".");
    if file.ends_with(TORRC) && Folder::exists(&dir) {
        let folder = Folder::open(&dir)?;
        folder.check_services(&clients::services(torrc)?)?;
        OnionFiles::read(torrc, folder.settings.setup.role)?;
    }
    Ok(())
}

/// The `tunic torrc` commands.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Judge a torrc as the enclave will
    Check {
        /// The torrc
        file: PathBuf,
        /// relay (exits too), bridge, authority, onion or client [default: what the file describes]
        #[arg(long)]
        role: Option<Role>,
        /// Judge it together with this policy's tor options
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        /// Judge it for a node on secureTCP [default: if there is a tunnel.toml beside it]
        #[arg(long)]
        tunnel: bool,
        /// Print JSON, which also holds the text that tor would get
        #[arg(long)]
        json: bool,
    },
    /// Print a torrc that passes, with the refused lines commented out
    Migrate {
        /// The torrc; it is not changed
        file: PathBuf,
        /// relay (exits too), bridge, authority, onion or client [default: what the file describes]
        #[arg(long)]
        role: Option<Role>,
    },
    /// List what the enclave does with each of tor's options
    Options {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    /// Runs the command, with the help of Tunic's build of tor at `tor`.
    pub fn run(self, tor: &Path) -> Result<Outcome> {
        let read = |file: &Path, role: Option<Role>, tunnel: bool| -> Result<(Torrc, Placement)> {
            let torrc = Torrc::read(tor, file)?;
            let role = role.unwrap_or_else(|| role::infer(&torrc.entries));
            let in_tunnel = tunnel || file.with_file_name(TUNNEL).symlink_metadata().is_ok();
            Ok((torrc, Placement { role, in_tunnel }))
        };
        match self {
            Self::Check { file, role, policy, tunnel, json } => {
                let (torrc, place) = read(&file, role, tunnel)?;
                let report = match policy {
                    Some(policy) => check::under_policy(tor, &torrc, place, &policy)?,
                    None => check::without_policy(tor, &torrc, place)?,
                };
                let report = report.abridged();
                if report.ok {
                    check_services(&file, &torrc)?;
                }
                print_report(&report, json)?;
                Ok(Outcome::of(report.ok))
            }
            Self::Migrate { file, role } => {
                let (torrc, place) = read(&file, role, false)?;
                migrate::run(tor, &torrc, place)
            }
            Self::Options { json } => {
                print_report(&options::list(), json)?;
                Ok(Outcome::Fine)
            }
        }
    }
}
