//! Reads an operator's torrc: checks it, migrates it and stages it for the enclave.
//!
//! None of this is trusted. It asks tor to read the file and the enclave's own table to judge it,
//! so that the operator hears every cause, with its file and line, before anything starts.

mod check;
mod clients;
mod encoding;
mod flatten;
mod inputs;
mod migrate;
mod options;
mod report;
mod stage;
mod tor;
mod verify;

use std::path::{Path, PathBuf};

use anyhow::Result;
use tunic_common::{Outcome, print_report};
use tunic_torrc::{Role, infer_role};

use flatten::Torrc;
pub use report::Report;
pub use stage::{Staged, stage};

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
        let read = |file: &Path, role: Option<Role>| -> Result<(Torrc, Role)> {
            let torrc = Torrc::read(tor, file)?;
            let role = role.unwrap_or_else(|| infer_role(&torrc.entries));
            Ok((torrc, role))
        };
        match self {
            Self::Check { file, role, policy, json } => {
                let (torrc, role) = read(&file, role)?;
                let report = match policy {
                    Some(policy) => check::under_policy(tor, &torrc, role, &policy)?,
                    None => check::without_policy(tor, &torrc, role)?,
                };
                print_report(&report, json)?;
                Ok(Outcome::of(report.ok))
            }
            Self::Migrate { file, role } => {
                let (torrc, role) = read(&file, role)?;
                migrate::run(tor, &torrc, role)
            }
            Self::Options { json } => {
                print_report(&options::list(), json)?;
                Ok(Outcome::Fine)
            }
        }
    }
}
