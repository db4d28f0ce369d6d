//! Starts a node's enclave, and puts requests to it.
//!
//! Two locks keep order. An enclave inherits the folder's lock, so it is held for exactly as long
//! as one lives; Gramine's own locks are invisible to the host. The mailbox lock is held from a
//! request to its response.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tunic_common::{files, say};
use tunic_protocol::PlatformKind;
use tunic_protocol::layout;
use tunic_protocol::mailbox::{NeedsRestart, Order, Request, Response, Status};

use super::clock::Clock;
use super::door::Door;
use super::folder::Folder;
use super::helper::Helper;
use super::quoter::Quoter;
use super::seccomp;
use crate::{Refused, process};

pub const LOCK: &str = "lock";
const MAILBOX_LOCK: &str = "input/lock";

/// The request to stop. It is written before the start, so that a full disk cannot hold it up.
const STOP_REQUEST: &str = "input/stop.json";
const STOP_ID: &str = "stop";

/// A large enclave takes a while to build on hardware.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(180);

/// How long a killed enclave may take to release the folder.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// An enclave's process, and what serves it for as long as it lives.
pub struct Enclave {
    pub process: Child,
    pub clock: Option<Clock>,
    pub door: Option<Door>,
    _quoter: Option<Quoter>,
}

/// Differs from that of any other call on this host.
fn unique_name() -> String {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    format!("{}-{nanos}-{}", std::process::id(), CALLS.fetch_add(1, Ordering::Relaxed))
}

/// A request that the enclave can see.
pub struct Posted {
    id: String,
    _mailbox: File,
}

impl Folder {
    fn try_lock(&self, name: &str) -> Result<Option<File>> {
        let path = self.path(name);
        let file = File::options().create(true).append(true).read(true).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => Ok(None),
            result => result.map(|()| Some(file)).context("cannot lock the node's folder"),
        }
    }

    pub(super) fn lock_mailbox(&self) -> Result<File> {
        process::wait(ANSWER_TIMEOUT, || self.try_lock(MAILBOX_LOCK))?
            .context("another command is still busy with this node")
    }

    pub fn is_running(&self) -> Result<bool> {
        let _mailbox = self.lock_mailbox()?;
        Ok(self.try_lock(LOCK)?.is_none())
    }

    fn post(&self, order: Order, trust_only: bool, mailbox: File) -> Result<Posted> {
        let id = unique_name();
        // A node that has shown an identity must never be made anew.
        let may_create = matches!(order, Order::Init { .. } | Order::Offer) && self.is_unborn();
        let setup = may_create.then_some(self.settings.setup);
        let request = Request { id: id.clone(), setup, order, trust_only };
        files::write(&self.path(layout::REQUEST), serde_json::to_vec(&request)?)?;
        Ok(Posted { id, _mailbox: mailbox })
    }

    /// Takes the enclave's response to `posted`, if there is one yet. A refusal is an error.
    fn collect(&self, posted: &Posted) -> Result<Option<()>> {
        let response = fs::read(self.path(layout::RESPONSE)).ok();
        let response = response.and_then(|json| serde_json::from_slice::<Response>(&json).ok());
        let Some(response) = response.filter(|response| response.id == posted.id) else {
            return Ok(None);
        };
        fs::remove_file(self.path(layout::REQUEST))?;
        // Gramine cannot sync a folder, and nothing is reported that a power cut could undo.
        for name in [layout::SEALED, layout::SEAL, layout::OUTPUT] {
            files::sync_folder(&self.path(name)).with_context(|| format!("cannot sync {name}"))?;
        }
        match response.error {
            None => Ok(Some(())),
            Some(_) if response.needs_restart => Err(NeedsRestart.into()),
            // systemd gives up on a node that is refused.
            Some(error) if response.may_pass => Err(self.blame_disk(anyhow!(error))),
            Some(error) => Err(self.blame_disk(Refused(error).into())),
        }
    }

    fn new_clock(&self) -> Option<Clock> {
        self.settings.platform.is_signed().then(Clock::start)
    }

    fn spawn(
        &self,
        lock: File,
        clock: Option<Clock>,
        log: Option<&File>,
        helper: Option<&Helper>,
    ) -> Result<Enclave> {
        let (image, platform) = (self.image()?, self.settings.platform);
        image.require(platform)?;
        self.mend_modes();
        if !platform.is_signed() {
            let measurement = serde_json::to_vec(&image.measurement(platform)?)?;
            files::write(&self.path(layout::SIMULATED_MEASUREMENT), measurement)?;
        }
        // Gramine's own limit on descriptors is high, and the host's must allow as many.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

        let aesmd = match platform {
            PlatformKind::Emulated => format!("@tunic-aesmd-{}", unique_name()),
            _ => tunic_aesm::SOCKET.into(),
        };
        let mut command = image.command(platform, &aesmd)?;
        let quoter = platform.is_signed().then(|| Quoter::start(&self.path(""), aesmd));
        let quoter = quoter.transpose()?;
        // One that only obeys an order logs to a file, and serves nothing.
        let site = if log.is_none() { self.served_site()? } else { None };
        seccomp::serve(&mut command, clock.clone(), site)?;
        // Its own process group keeps Ctrl-C, which would kill Gramine, away from it.
        command.current_dir(self.path("")).stdin(Stdio::from(lock)).process_group(0);
        if let Some(log) = log {
            command.stdout(log.try_clone()?).stderr(log.try_clone()?);
        }
        helper.inspect(|helper| helper.share_with(&mut command));
        let process = process::die_with_parent(process::outlive_log(&mut command)).spawn();
        let process = process.context("cannot start the enclave")?;
        Ok(Enclave { process, clock, door: None, _quoter: quoter })
    }

    /// Starts tor, with its log on our standard output, and returns once it has its keys. A
    /// restart keeps the staged settings, as the operator's files may be half edited.
    pub fn start(&self, with_helper: bool, is_restart: bool) -> Result<(Enclave, Option<Helper>)> {
        let mailbox = self.lock_mailbox()?;
        let Some(lock) = process::wait(EXIT_TIMEOUT, || self.try_lock(LOCK))? else {
            let folder = self.path("");
            let message = format!("a node is running in {} already", folder.display());
            return Err(Refused(message).into());
        };
        self.image()?.require(self.settings.platform)?;
        self.require_intact_image()?;
        self.stage_trust()?;
        if !is_restart {
            self.stage_settings(false)?;
        }
        let tunnel = self.stage_tunnel()?;
        let mut door = self.is_tls().then(|| Door::new(self)).transpose()?;
        let with_helper = door.is_none() && (with_helper || tunnel.is_some());
        let stop =
            Request { id: STOP_ID.into(), setup: None, order: Order::Stop, trust_only: false };
        files::write(&self.path(STOP_REQUEST), serde_json::to_vec(&stop)?)?;
        if self.settings.platform.is_signed() {
            say!(
                "tunic: Gramine will call two settings insecure, flock and allowed_files. Both are \
                 meant: security.md says why."
            );
        }
        let clock = self.new_clock();
        let helper = with_helper.then(|| Helper::start(self, tunnel, clock.clone())).transpose()?;
        let posted = self.post(Order::Run, false, mailbox)?;
        let mut enclave = self.spawn(lock, clock, None, helper.as_ref())?;
        let child = &mut enclave.process;
        let started =
            process::wait_before_interrupt(ANSWER_TIMEOUT, || {
                let exit = child.try_wait()?;
                match (self.collect(&posted)?, exit) {
                    (None, Some(exit)) => Err(self
                        .blame_disk(anyhow!("the enclave ended ({exit}); its log above says why"))),
                    (response, _) => Ok(response),
                }
            });
        helper.iter().for_each(Helper::withdraw);
        let started = started.and_then(|started| started.context("the enclave does not answer"));
        let started = started.and_then(|()| door.iter_mut().try_for_each(|door| door.open(self)));
        match started.and_then(|()| self.confirm_settings()) {
            Ok(()) => Ok((Enclave { door, ..enclave }, helper)),
            Err(error) => {
                // One that refused is on its way out. Any other can be killed at no cost.
                if !error.is::<Refused>() {
                    child.kill()?;
                }
                child.wait()?;
                Err(helper.into_iter().fold(error, |error, helper| helper.blame(error)))
            }
        }
    }

    /// Asks the enclave that [`Self::start`] gave to drain and exit. On a full disk it obeys and
    /// cannot answer.
    pub fn ask_to_stop(&self, enclave: &mut Child) -> Result<()> {
        let posted = Posted { id: STOP_ID.into(), _mailbox: self.lock_mailbox()? };
        fs::rename(self.path(STOP_REQUEST), self.path(layout::REQUEST))
            .context("cannot ask the node to stop")?;
        process::wait(Duration::MAX, || {
            let exit = enclave.try_wait()?;
            Ok(self.collect(&posted).transpose().map(drop).or(exit.map(drop)))
        })
        .map(drop)
    }

    /// Has the running enclave obey `order`, or starts one just for that. A reload concerns
    /// whom it trusts; [`Self::reload`] has it take its settings too.
    pub fn ask(&self, order: Order) -> Result<Status> {
        let mailbox = self.lock_mailbox()?;
        let trust_only = order == Order::Reload;
        if trust_only {
            // Under the lock, or the slower of two reloads could stage the older file last.
            self.stage_trust()?;
        }
        self.ask_holding(mailbox, order, trust_only)
    }

    pub(super) fn ask_holding(
        &self,
        mailbox: File,
        order: Order,
        trust_only: bool,
    ) -> Result<Status> {
        let posted = self.post(order, trust_only, mailbox)?;
        let answered = process::wait(ANSWER_TIMEOUT, || {
            let lock = self.try_lock(LOCK)?;
            match (self.collect(&posted)?, lock) {
                (None, Some(lock)) => self.ask_once(lock, &posted).map(Some),
                (response, _) => Ok(response),
            }
        })?;
        answered.ok_or_else(|| self.blame_disk(anyhow!("the running node does not answer")))?;
        self.status().context("the enclave wrote no status")
    }

    fn ask_once(&self, lock: File, posted: &Posted) -> Result<()> {
        self.stage_trust()?;
        let mut log = tempfile::tempfile()?;
        let exit = self.spawn(lock, self.new_clock(), Some(&log), None)?.process.wait()?;
        let mut bytes = Vec::new();
        log.rewind().and_then(|()| log.read_to_end(&mut bytes))?;
        let text = String::from_utf8_lossy(&bytes);
        let answer = self.collect(posted);
        if let Ok(None) = answer {
            let log = text.trim_end();
            let error = anyhow!("the enclave ended ({exit}) without an answer:\n{log}");
            self.require_intact_image().map_err(|cause| anyhow!("{error}\n{cause}"))?;
            return Err(self.blame_disk(error));
        }
        // tor's own warnings matter only as the cause of a refusal.
        let is_ours = |line: &str| line.contains("Tunic: ") && !line.contains("withheld");
        let warnings = text.lines().filter(|line| line.contains(" [warn] "));
        warnings.filter(|line| answer.is_err() || is_ours(line)).for_each(|l| say!("{l}"));
        answer.and_then(|_| self.sweep_if_idle())
    }

    /// Tidies the sealed folder, unless an enclave is using it.
    pub fn sweep_if_idle(&self) -> Result<()> {
        if let Some(_lock) = self.try_lock(LOCK)? {
            self.sweep();
        }
        Ok(())
    }
}
