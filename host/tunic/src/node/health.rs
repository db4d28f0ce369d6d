//! Checks that a web node serves, or that an onion node could start again, and leaves the result
//! for `tunic status`.
//!
//! That command runs as root, so it may connect only to loopback and follow no path that a node's
//! user names. The checks therefore run here, as that user.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tunic_attest::Role;
use tunic_common::{files, say};
use tunic_protocol::metrics::plain;
use tunic_stack_core::packets;
use tunic_web_settings::{BackEnd, Service};

use super::door::Door;
use super::folder::Folder;
use super::helper::Helper;

/// The file of results, as metrics. Its date is that of the last check.
pub const HEALTH: &str = "health";
pub const ANSWERS: &str = "tunic_web_answers";
pub const BACK_END_UP: &str = "tunic_web_back_end_up";
pub const CAN_RESTART: &str = "tunic_onion_can_restart";
/// Older results mean that `tunic run` hangs, and the node's sockets or files with it.
pub const MAX_AGE: Duration = Duration::from_secs(60);

const INTERVAL: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(10);
/// A tunnel sends a keepalive every 25 seconds, or else a handshake every 5.
const MAX_SILENCE: Duration = Duration::from_secs(40);

/// The checks go on for as long as this lives.
pub struct Watch {
    _stop: mpsc::Sender<()>,
}

/// Each metric's name and help, and the result of its check.
type Results = Vec<(&'static str, &'static str, Result<()>)>;

/// What shows that the server's loop turns.
enum Pulse {
    /// It finishes a TLS handshake at one of these.
    Handshake(Vec<SocketAddr>),
    /// The host cannot connect into a tunnel, but the stack sends only while that loop turns.
    Packets { memory: File, sent: [u8; 8], since: Instant },
}

impl Pulse {
    fn check(&mut self) -> Result<()> {
        match self {
            Self::Handshake(listeners) => tunic_verifier::tls::probe(listeners, TIMEOUT)
                .context("the server finishes no TLS handshake"),
            Self::Packets { memory, sent, since } => {
                let earlier = *sent;
                memory.read_exact_at(sent, packets::SENT_OFFSET)?;
                if *sent != earlier {
                    *since = Instant::now();
                }
                ensure!(since.elapsed() < MAX_SILENCE, "the server sends nothing into its tunnel");
                Ok(())
            }
        }
    }
}

fn check_back_end(back_end: &BackEnd) -> Result<()> {
    let connected = match back_end {
        BackEnd::Ip(address) => TcpStream::connect_timeout(address, TIMEOUT).map(drop),
        BackEnd::Unix(path) => connect_at_once(path),
    };
    connected.with_context(|| format!("the back end {back_end} takes no connection"))
}

/// A socket that blocks would wait for ever at a server whose queue is full.
fn connect_at_once(path: &str) -> std::io::Result<()> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    Ok(rustix::net::connect(socket, &SocketAddrUnix::new(path)?)?)
}

impl Watch {
    /// For the node that has just started in `folder`. `None` if its role has no checks.
    pub fn start(folder: &Folder, helper: Option<&Helper>) -> Result<Option<Self>> {
        if folder.settings.setup.role == Role::Onion {
            let node = folder.clone();
            return Ok(Some(Self::repeat(folder, "the node could start again", move || {
                let help = "Whether the onion services' folders would let the node start again";
                let result = node.recheck_services().context("the node would not start again");
                vec![(CAN_RESTART, help, result)]
            })));
        }
        let Some(settings) = folder.staged_web_settings()? else { return Ok(None) };
        let tunnel = helper.and_then(Helper::packets).map(File::try_clone).transpose()?;
        let back_end = match settings.service {
            Service::Http(address) | Service::Tcp(address) => Some(address),
            Service::Files(_) => None,
        };
        // What the gateway reaches, the host may not.
        let is_remote = |it: &BackEnd| matches!(it, BackEnd::Ip(at) if !at.ip().is_loopback());
        let back_end = back_end.filter(|it| tunnel.is_none() || !is_remote(it));
        let mut pulse = match tunnel {
            Some(memory) => Pulse::Packets { memory, sent: [0; 8], since: Instant::now() },
            None => Pulse::Handshake(settings.listen),
        };
        Ok(Some(Self::repeat(folder, "the site is served again", move || {
            let mut results = vec![(ANSWERS, "Whether the server answers", pulse.check())];
            let help = "Whether the back end takes connections";
            results.extend(back_end.as_ref().map(|it| (BACK_END_UP, help, check_back_end(it))));
            results
        })))
    }

    /// For a tls node, which serves whoever comes through its `door`.
    pub fn at_door(folder: &Folder, door: &Door) -> Self {
        let spares = door.spares.clone();
        Self::repeat(folder, "servers are served again", move || {
            vec![(ANSWERS, "Whether the server answers", spares.probe())]
        })
    }

    /// `all_clear` is for the log, when the last fault has passed.
    fn repeat(
        folder: &Folder,
        all_clear: &'static str,
        mut check: impl FnMut() -> Results + Send + 'static,
    ) -> Self {
        let mut record = Record { file: folder.path(HEALTH), faults: Vec::new(), all_clear };
        fs::remove_file(&record.file).ok();

        let (_stop, stopped) = mpsc::channel();
        thread::spawn(move || {
            loop {
                let results = check();
                // A server that drains has closed its ports.
                if stopped.try_recv() == Err(TryRecvError::Empty) {
                    record.keep(results);
                }
                if stopped.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        Self { _stop }
    }
}

struct Record {
    file: PathBuf,
    /// Those of the last round, which the log has.
    faults: Vec<String>,
    all_clear: &'static str,
}

impl Record {
    fn keep(&mut self, results: Results) {
        let gauge = |(name, help, result): &(&str, &str, Result<()>)| {
            plain(name, help, Some(u8::from(result.is_ok())))
        };
        let written = self.write(&results.iter().map(gauge).collect::<String>());
        let results = results.into_iter().map(|(.., result)| result).chain([written]);
        let faults: Vec<_> = results.filter_map(Result::err).map(|it| format!("{it:#}")).collect();
        for fault in faults.iter().filter(|fault| !self.faults.contains(fault)) {
            say!("tunic: {fault}");
        }
        if faults.is_empty() && !self.faults.is_empty() {
            say!("tunic: {}", self.all_clear);
        }
        self.faults = faults;
    }

    /// The same results only get a new date, which needs no room on the disk.
    fn write(&self, text: &str) -> Result<()> {
        if fs::read_to_string(&self.file).ok().as_deref() != Some(text) {
            return files::write(&self.file, text);
        }
        let touched = File::open(&self.file).and_then(|it| it.set_modified(SystemTime::now()));
        touched.with_context(|| format!("cannot write {}", self.file.display()))
    }
}
