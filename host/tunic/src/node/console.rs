//! `tunic smm`: the commands for a node's keyboard and serial port, beside those for the machine.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use tunic_attest::{Evidence, Statement, X25519Key};
use tunic_common::{Outcome, files, print_report, say};
use tunic_protocol::layout;
use tunic_protocol::mailbox::Order;

use super::folder::{Folder, MAX_TEXT_LEN, NewNode};
use super::report;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Machine(tunic_smm::Command),
    /// Write a node's evidence for the owner's `allow`; makes an empty node if there is none
    Request {
        /// The node's folder
        dir: PathBuf,
        /// Where to write the request, which holds nothing secret
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        new: NewNode,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Set or change the passphrase of a stopped node, at the machine's PS/2 keyboard
    Passphrase {
        /// The node's folder
        dir: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Serialize)]
struct Request {
    simulated: bool,
    console_key: X25519Key,
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Machine(command) => command.run(),
            Self::Request { dir, out, new, json } => {
                let folder = Folder::prepare(&dir, &new)?;
                let status = folder.ask(Order::Offer)?;
                let offer = files::read("offer", &folder.path(layout::OFFER_OUT), MAX_TEXT_LEN)?;
                let console_key = Evidence::from_document(&offer)?
                    .and_then(|evidence| {
                        match &evidence.dangerously_unverified_claims().statement {
                            Statement::Offer(offer) => offer.console_key,
                            _ => None,
                        }
                    })
                    .context("this node's program has no console")?;
                files::write(&out, offer)?;
                let simulated = status.platform.warning().is_some();
                print_report(&Request { simulated, console_key }, json).map(|()| Outcome::Fine)
            }
            Self::Passphrase { dir, json } => {
                let folder = Folder::open(&dir)?;
                explain_prompts(&folder, true);
                let had_one = folder.has_passphrase();
                let status = folder.ask(Order::Passphrase)?;
                let opens = if had_one { "with the old passphrase" } else { "without one" };
                say!("tunic: any earlier copy of this folder still opens {opens}");
                report::print(&folder, status, json)
            }
        }
    }
}

/// Says what to type, as the log of an enclave that runs for one order is not shown.
pub fn explain_prompts(folder: &Folder, sets_new: bool) {
    let what = match (folder.has_passphrase(), sets_new) {
        (false, false) => return,
        (true, false) => "the passphrase",
        (false, true) => "a new passphrase, twice",
        (true, true) => "the passphrase, then a new one twice",
    };
    say!("tunic: at the machine's PS/2 keyboard, and only after your melody, type {what}");
}

impl std::fmt::Display for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.simulated {
            writeln!(f, "SIMULATED: the evidence proves nothing.")?;
        }
        writeln!(f, "console key  {}", self.console_key)
    }
}
