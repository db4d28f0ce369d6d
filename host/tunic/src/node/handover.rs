//! `tunic handover`: carries an offer and a parcel between two enclaves, which check each other.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tunic_common::{Outcome, files, say};
use tunic_protocol::mailbox::{Order, Status};
use tunic_protocol::parcel::Parcel;
use tunic_protocol::{Stage, layout};
use tunic_web_settings::paths;

use super::folder::{
    CHAIN, COLLATERAL, CPU, Folder, MAX_TEXT_LEN, NewNode, POLICY, TORRC, WEB_SETTINGS,
};
use super::{console, onion, report};
use crate::Refused;

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    after_help = "With OLD and NEW, all steps run on this host, and NEW takes from OLD the files \
        and settings that no option names. After a kill, run the same command again. Between \
        hosts, run the steps one by one and carry the files across."
)]
pub struct Args {
    #[command(subcommand)]
    step: Option<Step>,
    /// The node that has the identity; it may be running
    #[arg(required = true)]
    old: Option<PathBuf>,
    /// The successor's folder
    #[arg(required = true, id = "NEW")]
    successor: Option<PathBuf>,
    /// Leave OLD in service, and NEW dormant until it is promoted
    #[arg(long)]
    standby: bool,
    #[command(flatten)]
    new: NewNode,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Step {
    /// 1. On the successor: write evidence for the key that opens its next parcel
    Offer {
        /// The successor's folder
        dir: PathBuf,
        /// Where to write the offer
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        new: NewNode,
    },
    /// 2. On the old node: check the offer, and encrypt the state to it
    Give {
        /// The old node's folder
        dir: PathBuf,
        /// The successor's offer
        #[arg(long, value_name = "FILE")]
        offer: PathBuf,
        /// Where to write the parcel
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// 3. On the successor: check the sender, and keep the state as a standby
    Take {
        /// The successor's folder
        dir: PathBuf,
        /// From `tunic handover give` or `tunic import --offer`
        #[arg(long, value_name = "FILE")]
        parcel: PathBuf,
    },
    /// 4. On the old node: drain, and become dormant with all keys kept
    Retire {
        /// The old node's folder
        dir: PathBuf,
    },
    /// 5. On the successor: leave dormancy
    Promote {
        /// The successor's folder
        dir: PathBuf,
    },
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let (folder, status) = match self.step {
            Some(step) => step.run()?,
            None => {
                let old = Folder::open(&self.old.unwrap_or_default())?;
                let new = prepare_successor(&old, &self.successor.unwrap_or_default(), self.new)?;
                let status = hand_over(&old, &new, self.standby)?;
                (new, status)
            }
        };
        report::print(&folder, status, self.json)
    }
}

impl Step {
    fn run(self) -> Result<(Folder, Status)> {
        let folder = match &self {
            Self::Offer { dir, new, .. } => Folder::prepare(dir, new)?,
            Self::Give { dir, .. }
            | Self::Take { dir, .. }
            | Self::Retire { dir }
            | Self::Promote { dir } => Folder::open(dir)?,
        };
        let status = match self {
            Self::Offer { out, .. } => {
                let status = folder.ask(Order::Offer)?;
                copy_text("offer", &folder.path(layout::OFFER_OUT), &out)?;
                status
            }
            Self::Give { offer, out, .. } => give(&folder, &offer, &out)?,
            Self::Take { parcel, .. } => take(&folder, &parcel).inspect(|status| {
                if status.stage == Stage::Dormant {
                    onion::explain_copy(status);
                }
            })?,
            Self::Retire { .. } => folder.ask(Order::Retire)?,
            Self::Promote { .. } => {
                // However it came to sleep, its services may have gained clients elsewhere since.
                if let Some(status) = folder.status().filter(|it| it.stage == Stage::Dormant) {
                    folder.doubt_services(&status)?;
                    onion::explain_copy(&status);
                }
                promote(&folder)?
            }
        };
        Ok((folder, status))
    }
}

fn copy_text(what: &str, from: &Path, to: &Path) -> Result<()> {
    files::write(to, tunic_common::text::read(what, from, MAX_TEXT_LEN)?)
}

fn copy_parcel(from: &Path, to: &Path) -> Result<()> {
    files::write(to, files::read("parcel", from, Parcel::MAX_LEN)?)
}

fn give(old: &Folder, offer: &Path, out: &Path) -> Result<Status> {
    copy_text("offer", offer, &old.path(layout::OFFER_IN))?;
    if old.is_running()? {
        // A policy that lists the successor may have arrived a moment ago. If it is refused, the
        // node's log says so, and the one in force decides.
        old.stage_trust()?;
        old.ask(Order::Reload).ok();
    }
    let status = old.ask(Order::Give)?;
    copy_parcel(&old.path(layout::PARCEL_OUT), out)?;
    std::fs::remove_file(old.path(layout::PARCEL_OUT))?;
    if let count @ 1.. = status.stranded_keys {
        say!(
            "tunic: {count} of the relay's onion keys may not go to that build or machine. The \
             successor fails the handshakes of clients that still use them; see \"Handover\" in \
             operating.md"
        );
    }
    Ok(status)
}

/// Has the node in `folder` open the parcel in the file `parcel`.
pub fn take(folder: &Folder, parcel: &Path) -> Result<Status> {
    copy_parcel(parcel, &folder.path(layout::PARCEL_IN))?;
    if folder.status().is_some_and(|status| status.stage != Stage::Dormant)
        && !folder.is_running()?
    {
        console::explain_prompts(folder, false);
    }
    let status = folder.ask(Order::Take);
    std::fs::remove_file(folder.path(layout::PARCEL_IN))?;
    let status = status?;
    if status.stage == Stage::Dormant {
        folder.note_copied_services(&status)?;
    }
    Ok(status)
}

/// Makes the successor's folder like the old one, except where `new` says otherwise.
fn prepare_successor(old: &Folder, path: &Path, mut new: NewNode) -> Result<Folder> {
    ensure!(
        path.canonicalize().ok() != old.path("").canonicalize().ok(),
        "OLD and NEW are the same folder"
    );
    if !Folder::exists(path) {
        new.role.get_or_insert(old.settings.setup.role);
        new.root.get_or_insert(old.settings.setup.root);
        new.platform.get_or_insert(old.settings.platform);
    }
    // A successor that exists keeps its own CPU and torrc, but needs today's policy.
    let inherit = |name| Some(old.path(name)).filter(|file| file.exists());
    let inherit_once = |name| inherit(name).filter(|_| !path.join(name).exists());
    let trust = NewNode {
        policy: new.policy.clone(),
        collateral: new.collateral.clone(),
        ..NewNode::default()
    };
    new.policy = new.policy.or(inherit(POLICY));
    new.collateral = new.collateral.or(inherit(COLLATERAL));
    new.torrc = new.torrc.or(inherit_once(TORRC));
    new.web = new.web.or(inherit_once(WEB_SETTINGS));
    new.chain = new.chain.or(inherit_once(CHAIN));
    new.cpu = new.cpu.or(inherit_once(CPU));
    let successor = Folder::prepare(path, &new)?;
    successor.inherit_tunnel(old)?;
    if successor.settings.setup == old.settings.setup {
        old.copy_in(&trust)?;
    }
    Ok(successor)
}

fn hand_over(old: &Folder, new: &Folder, standby: bool) -> Result<Status> {
    let successor = new.ask(Order::Offer)?;
    if successor.stage == Stage::Active {
        let is_same =
            |old: Status| old.stage == Stage::Active && old.identity == successor.identity;
        if successor.has_passphrase && !standby && old.status().is_some_and(is_same) {
            old.ask(Order::Retire)?;
        }
        // The last step of an earlier run was done, if the two have changed places.
        let is_done = |old: Status| {
            old.stage == Stage::Dormant && successor.identity.continues(&old.identity)
        };
        let in_use = || Refused("NEW has an identity in use; use a new folder".into());
        ensure!(old.status().is_some_and(is_done), in_use());
        return Ok(successor);
    }
    // It has OLD's torrc by now, and with it the way to OLD's servers.
    new.add_private_services(old.private_services()?)?;
    // Nothing retires for a successor that could not run.
    if new.is_web() && new.path(WEB_SETTINGS).exists() {
        new.stage_settings(false)?;
    } else if new.path(TORRC).exists() {
        let services = new.read_torrc()?.services;
        old.check_services(&services)?;
        if !services.is_empty() && old.path(TORRC).exists() {
            let served = old.read_torrc()?.services;
            // NEW may have copies of these folders, with today's dates.
            old.require_confirmed(&served)?;
            onion::require_no_wider(&services, &served, &old.private_services()?)?;
        }
    }
    new.tunnel()?;

    let is_current = old.status().is_some_and(|status| status.stage == Stage::Active);
    let parcel = new.path(layout::PARCEL_IN);
    give(old, &new.path(layout::OFFER_OUT), &parcel)?;
    let status = take(new, &parcel)?;
    // The chain in force, whatever has become of the operator's file.
    if old.path(paths::CHAIN_OUT).exists() {
        copy_text("chain", &old.path(paths::CHAIN_OUT), &new.path(paths::CHAIN_OUT))?;
    }
    if standby {
        return Ok(status).inspect(onion::explain_copy);
    }
    if is_current {
        new.succeed_services(old)?;
    } else {
        new.doubt_services(&status)?;
        onion::explain_copy(&status);
    }
    if status.has_passphrase {
        // Nothing retires for a successor that the owner has yet to allow and unlock.
        let status = promote(new).context("OLD is as it was; mend this, and run the same again")?;
        return old.ask(Order::Retire).map(|_| status);
    }
    old.ask(Order::Retire)?;
    promote(new)
}

fn promote(folder: &Folder) -> Result<Status> {
    console::explain_prompts(folder, false);
    folder.ask(Order::Promote)
}
