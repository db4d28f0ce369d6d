//! Lets servers reach a tls node: passes each worker a connection that the enclave has made.
//!
//! Workers have given up root, and may be in a chroot, so they find us at an abstract socket named
//! after the key. Any user can call that, or take the name while the node is down. So both sides
//! prove that they have the token in the key's placeholder. Each proof names both users as the
//! kernel reports them, which makes it worthless to a third.

use std::collections::VecDeque;
use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use openssl::hash::MessageDigest;
use openssl::memcmp;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags,
};
use tunic_attest::Hex;
use tunic_attest::crypto::random;
use tunic_tls_settings::{DOOR, MARK, PLACEHOLDER};

use super::folder::Folder;
use crate::Refused;

const TIMEOUT: Duration = Duration::from_secs(5);
/// For descriptors or threads to come free.
const PAUSE: Duration = Duration::from_millis(50);
/// Honest callers speak at once. Beyond so many silent ones, the oldest is dropped.
const MAX_SILENT: usize = 128;
/// The request to close a connection that does not exist, which any enclave answers.
const PROBE: [u8; 9] = [0, 0, 0, 5, 4, 0, 0, 0, 0];

/// It is open for as long as this lives.
pub struct Door {
    pub spares: Arc<Spares>,
    listeners: Vec<(Arc<OwnedFd>, JoinHandle<()>)>,
}

/// The enclave's connections that no worker has yet.
pub struct Spares(Mutex<Receiver<TcpStream>>);

impl Spares {
    fn take(&self) -> Result<TcpStream> {
        let spare = self.0.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(TIMEOUT);
        let mut lane = spare.context("the enclave offers no connection")?;
        // At this, the enclave gives it a thread and makes the next.
        lane.write_all(&[0])?;
        Ok(lane)
    }

    /// Fails unless a new worker would be served.
    pub fn probe(&self) -> Result<()> {
        let mut lane = self.take()?;
        let answered = lane.write_all(&PROBE).and_then(|()| lane.read_exact(&mut [0]));
        answered.context("the enclave serves no new worker")
    }
}

impl Door {
    /// Tells the next enclave in `folder`, whose lock the caller holds, where to call.
    pub fn new(folder: &Folder) -> Result<Self> {
        let fix =
            "a tls node has no network of its own, so it cannot use secureTCP; remove tunnel.toml";
        ensure!(folder.tunnel()?.is_none(), Refused(fix.into()));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .context("a tls node needs TCP on 127.0.0.1")?;
        let (port, password) = (listener.local_addr()?.port(), Hex(random()));
        let json = serde_json::to_vec(&tunic_tls_settings::Door { port, password })?;
        tunic_common::files::write_private(&folder.path(DOOR), json)?;

        let (offer, spares) = mpsc::channel();
        let mut door = Self { spares: Arc::new(Spares(spares.into())), listeners: Vec::new() };
        door.serve(listener.into(), move |caller, said| {
            ensure!(memcmp::eq(&said, &password.0), "a stranger");
            let lane = TcpStream::from(caller);
            lane.set_nodelay(true)?;
            Ok(offer.send(lane)?)
        })?;
        Ok(door)
    }

    /// Admits servers to the enclave, which has shown its key by now.
    pub fn open(&mut self, folder: &Folder) -> Result<()> {
        let read = || {
            let key = PKey::private_key_from_pem(&fs::read(folder.path(PLACEHOLDER))?)?;
            let number = key.ec_key()?.private_key().to_vec();
            let token = number.strip_prefix(MARK).context("it is no placeholder")?.to_vec();
            anyhow::Ok((tunic_web_settings::tls::key_digest(&key.public_key_to_der()?), token))
        };
        let (digest, token) = read().with_context(|| format!("cannot use {PLACEHOLDER}"))?;
        let name = format!("tunic-tls-1-{digest}");
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)
            .with_context(|| {
                format!("cannot listen at @{name}; `ss -xlp` shows what holds that name")
            })?;
        let spares = self.spares.clone();
        Ok(self.serve(listener.into(), move |caller, said| admit(&caller, said, &token, &spares))?)
    }

    /// Gives each caller a thread, so that a silent one holds up nobody. `greet` gets its first words.
    fn serve(
        &mut self,
        listener: OwnedFd,
        greet: impl Fn(OwnedFd, [u8; 32]) -> Result<()> + Send + Sync + 'static,
    ) -> io::Result<()> {
        let (listener, greet) = (Arc::new(listener), Arc::new(greet));
        let (shared, silent) = (listener.clone(), Arc::new(Silent::default()));
        let thread = thread::Builder::new().spawn(move || {
            loop {
                let (greet, silent) = (greet.clone(), silent.clone());
                match net::accept_with(&shared, SocketFlags::CLOEXEC) {
                    Ok(caller) => {
                        let caller = silent.add(caller);
                        let serve =
                            move || silent.hear(caller).and_then(|(it, said)| greet(it, said).ok());
                        thread::Builder::new().spawn(serve).ok();
                    }
                    Err(Errno::INVAL) => return,
                    Err(_) => thread::sleep(PAUSE),
                }
            }
        })?;
        self.listeners.push((listener, thread));
        Ok(())
    }
}

/// The callers that have not spoken yet. Any user can add to them.
#[derive(Default)]
struct Silent(Mutex<VecDeque<Arc<OwnedFd>>>);

impl Silent {
    fn add(&self, caller: OwnedFd) -> Arc<OwnedFd> {
        let mut callers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if callers.len() >= MAX_SILENT {
            callers.pop_front().map(|oldest| net::shutdown(oldest, net::Shutdown::Both));
        }
        let caller = Arc::new(caller);
        callers.push_back(caller.clone());
        caller
    }

    /// `None` if it says too little in time, or has been dropped.
    fn hear(&self, caller: Arc<OwnedFd>) -> Option<(OwnedFd, [u8; 32])> {
        let mut said = [0; 32];
        let heard = set_socket_timeout(&caller, Timeout::Recv, Some(TIMEOUT))
            .and_then(|()| net::recv(&caller, &mut said, RecvFlags::WAITALL));
        let mut callers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let place = callers.iter().position(|it| Arc::ptr_eq(it, &caller))?;
        callers.remove(place);
        Arc::into_inner(caller).filter(|_| heard == Ok((32, 32))).zip(Some(said))
    }
}

fn admit(worker: &OwnedFd, said: [u8; 32], token: &[u8], spares: &Spares) -> Result<()> {
    let users = [net::sockopt::socket_peercred(worker)?.uid, rustix::process::geteuid()];
    let [theirs, ours] = users.map(|user| user.as_raw().to_be_bytes());
    let key = PKey::hmac(token)?;
    let proof = |side: u8| {
        let message = [&[side][..], &theirs, &ours].concat();
        Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(&message)
    };
    ensure!(memcmp::eq(&said, &proof(b'S')?), "a stranger");

    let lane = spares.take()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (passed, mut control) = ([lane.as_fd()], SendAncillaryBuffer::new(&mut space));
    control.push(SendAncillaryMessage::ScmRights(&passed));
    net::sendmsg(worker, &[IoSlice::new(&proof(b'N')?)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

impl Drop for Door {
    fn drop(&mut self) {
        for (listener, thread) in self.listeners.drain(..) {
            // That ends the wait in `accept`, and the name is free once the thread has gone.
            if net::shutdown(&listener, net::Shutdown::Both).is_ok() {
                thread.join().ok();
            }
        }
    }
}
