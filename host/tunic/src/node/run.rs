//! `tunic run`: stands between the enclave and the signals that would kill Gramine.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use signal_hook::consts::SIGHUP;
use tunic_common::{Outcome, say};
use tunic_protocol::PlatformKind;
use tunic_protocol::mailbox::{NeedsRestart, Order};

use super::bandwidth::BandwidthFile;
use super::clock::{Clock, TooFarAhead};
use super::enclave::Enclave;
use super::folder::{CHAIN, COLLATERAL, Folder, POLICY};
use super::health::Watch;
use super::helper::Helper;
use super::hosts::Hosts;
use super::rival::Rival;
use crate::Refused;
use crate::process::{self, Interrupted};

#[derive(clap::Args)]
#[command(
    after_help = "A new DIR/policy.json, DIR/collateral.json or DIR/chain.pem takes effect by \
    itself. SIGHUP reloads DIR/torrc or DIR/web.toml. SIGINT or SIGTERM drains the node and \
    stops it; a second one stops it at once."
)]
pub struct Args {
    /// The node's folder
    dir: PathBuf,
    /// Use Gramine's own sockets, which slow down with every open connection
    #[arg(long)]
    no_socket_helper: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let folder = Folder::open(&self.dir)?;
        let is_torn = self.no_socket_helper && folder.tunnel()?.is_some();
        ensure!(!is_torn, "a node on secureTCP needs the socket helper; drop --no-socket-helper");
        let hung_up = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(SIGHUP, hung_up.clone())?;
        process::catch_interrupts()?;
        let mut is_restart = false;
        while self.run_once(&folder, &hung_up, is_restart)? {
            is_restart = true;
        }
        Ok(Outcome::Fine)
    }

    /// Runs one enclave to its end. Returns whether another is to follow.
    fn run_once(&self, folder: &Folder, hung_up: &AtomicBool, is_restart: bool) -> Result<bool> {
        let trust = trust_versions(folder);
        let mut rival = Rival::before_start(folder)?;
        let is_native = folder.settings.platform == PlatformKind::Native;
        let started = folder.start(!is_native && !self.no_socket_helper, is_restart);
        folder.note_started();
        let (mut enclave, helper) = started?;
        let watch = match &enclave.door {
            Some(door) => Some(Watch::at_door(folder, door)),
            None => Watch::start(folder, helper.as_ref())?,
        };
        let end = supervise(folder, &mut enclave, hung_up, trust, &mut rival);
        drop(watch);
        let restarts = end.as_ref().is_err_and(|error| error.is::<NeedsRestart>());
        let exit = match end {
            Err(error) if restarts || error.is::<Interrupted>() => {
                drain(folder, &mut enclave.process)
            }
            Err(error) if error.is::<TooFarAhead>() => {
                drain(folder, &mut enclave.process)?;
                helper.map_or(Ok(()), Helper::finish)?;
                return Err(error);
            }
            // It has been retired, and drains by itself.
            Err(error) if error.is::<Refused>() => {
                process::wait(Duration::MAX, || Ok(enclave.process.try_wait()?))?;
                helper.map_or(Ok(()), Helper::finish)?;
                return Err(error);
            }
            result => result,
        }?;
        helper.map_or(Ok(()), Helper::finish)?;
        ensure!(exit.success(), "the enclave ended ({exit}); its log above says why");
        folder.sweep_if_idle()?;
        Ok(restarts)
    }
}

/// Changes when a file is replaced or rewritten.
pub(super) type Version = Option<(u64, i64, i64)>;
type TrustVersions = [Version; 3];

pub(super) fn version(file: &Path) -> Version {
    file.metadata().ok().map(|m| (m.ino(), m.ctime(), m.ctime_nsec()))
}

fn trust_versions(folder: &Folder) -> TrustVersions {
    [POLICY, COLLATERAL, CHAIN].map(|name| version(&folder.path(name)))
}

/// Passes on reloads until the enclave exits, we are interrupted, it must restart, or its clock is too far off.
fn supervise(
    folder: &Folder,
    enclave: &mut Enclave,
    hung_up: &AtomicBool,
    mut trust: TrustVersions,
    rival: &mut Rival,
) -> Result<ExitStatus> {
    let mut awaits_room = false;
    let mut bandwidth_file = BandwidthFile::default();
    let mut hosts = Hosts::new();
    let exit = process::wait(Duration::MAX, || {
        let with_torrc = hung_up.swap(false, Ordering::Relaxed);
        let earlier = std::mem::replace(&mut trust, trust_versions(folder));
        if with_torrc || earlier != trust || (awaits_room && !folder.is_disk_full()) {
            let result =
                if with_torrc { folder.reload() } else { folder.ask(Order::Reload).map(drop) };
            match folder.restart_if_needed(result) {
                Ok(()) if folder.is_restarting() => say!("tunic: restarting the node"),
                Ok(()) => say!("tunic: reloaded"),
                Err(error) if error.is::<Interrupted>() => return Err(error),
                Err(error) if folder.lacks_tunnel() => say!("tunic: the node stops: {error:#}"),
                Err(error) => say!("tunic: the node runs on without this change: {error:#}"),
            }
            // A policy that has met a full disk is offered again.
            awaits_room = folder.is_disk_full();
        }
        ensure!(!folder.is_restarting(), NeedsRestart);
        bandwidth_file.follow(folder)?;
        hosts.follow(folder);
        rival.follow(folder)?;
        let exit = enclave.process.try_wait()?;
        // Second, so that a step that has ended the enclave is logged too.
        let clock = enclave.clock.as_ref().map_or(Ok(()), Clock::check);
        if exit.is_some() { Ok(exit) } else { clock.map(|()| None) }
    })?;
    exit.context("the wait for the enclave ended")
}

/// Stops the node as tor stops on SIGINT. After another interrupt, it dies with us.
fn drain(folder: &Folder, enclave: &mut Child) -> Result<ExitStatus> {
    process::forget_interrupt();
    folder.ask_to_stop(enclave)?;
    process::wait(Duration::MAX, || Ok(enclave.try_wait()?))?.context("the enclave did not stop")
}
