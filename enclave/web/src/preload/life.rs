//! Runs the node around lighttpd's `main`.
//!
//! The node opens first, and lighttpd starts only for the order to run. From then on the node has a
//! thread of its own, so no quote and no disk holds up a client.

use std::ffi::{CString, c_char, c_int};
use std::io;
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::time::Duration;
use std::{env, ptr, thread};

use anyhow::{Context, Result, bail, ensure};
use tunic_node::{Next, Node, Severity, clock};
use tunic_protocol::PlatformKind;

use super::next::{self, Main};
use super::{confine, handshake};
use crate::{Server, WebProgram, log, now};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const GOODBYE_TIME: Duration = Duration::from_secs(2);

pub static SERVER: OnceLock<Server> = OnceLock::new();
static LIGHTTPD: OnceLock<Main> = OnceLock::new();
static NODE: Mutex<Option<Node<WebProgram>>> = Mutex::new(None);

fn node() -> MutexGuard<'static, Option<Node<WebProgram>>> {
    NODE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __libc_start_main(
    main: Main,
    count: c_int,
    arguments: *mut *mut c_char,
    init: usize,
    fini: usize,
    loader_fini: usize,
    stack_end: usize,
) -> c_int {
    LIGHTTPD.get_or_init(|| main);
    // SAFETY: all but `main` is the caller's own.
    unsafe { next::__libc_start_main(enter, count, arguments, init, fini, loader_fini, stack_end) }
}

extern "C" fn enter(_: c_int, _: *mut *mut c_char, environment: *mut *mut c_char) -> c_int {
    let status = run(environment).unwrap_or_else(|error| {
        log::write(Severity::Error, &format!("{error:#}"));
        1
    });
    if let Some(node) = node().take() {
        node.close();
    }
    status
}

fn run(environment: *mut *mut c_char) -> Result<c_int> {
    // The measured manifest fixes these arguments. lighttpd sees none of them.
    let kind: PlatformKind = match &env::args().collect::<Vec<_>>()[..] {
        [_, option, platform] if option == "--enclave" => platform.parse()?,
        _ => bail!("this lighttpd runs only as a node; use `tunic run`"),
    };
    // Standard input is the lock on the node's folder, and lighttpd closes it.
    std::mem::forget(io::stdin().as_fd().try_clone_to_owned());
    handshake::init_openssl()?;

    let folder = env::current_dir()?;
    let server = SERVER.get_or_init(|| Server::new(&folder));
    let (opened, mut next) = Node::open(&folder, kind, WebProgram(server), now());
    *node() = opened;
    if let Some(node) = node().as_mut().filter(|node| next == Next::Continue && !node.is_to_run()) {
        next = node.started(now());
    }
    if next != Next::Continue {
        return Ok((next == Next::Failed).into());
    }

    confine::prepare(&folder, kind);
    let modules = if kind == PlatformKind::Native { "image/lib" } else { "/image/lib" };
    let mut arguments = Vec::new();
    for word in ["lighttpd", "-D", "-m", modules, "-f", server.prepare_lighttpd()?] {
        arguments.push(CString::new(word)?.into_raw());
    }
    let count = arguments.len() as c_int;
    arguments.push(ptr::null_mut());
    let main = LIGHTTPD.get().context("there is no lighttpd")?;
    // SAFETY: these are arguments as `main` takes them, and they outlive it.
    let status = unsafe { main(count, arguments.as_mut_ptr(), environment) };
    confine::set(false);
    // Above 0, it has only left connections open.
    Ok((status < 0).into())
}

/// lighttpd calls this once it has its ports and its signal handlers, before it serves anyone.
#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_create1(flags: c_int) -> c_int {
    static BEGIN: Once = Once::new();
    BEGIN.call_once(|| {
        if let Err(error) = begin() {
            log::write(Severity::Error, &format!("{error:#}"));
            std::process::exit(1);
        }
    });
    // SAFETY: it takes no pointer.
    unsafe { next::epoll_create1(flags) }
}

fn begin() -> Result<()> {
    let mut guard = node();
    let node = guard.as_mut().context("there is no node")?;
    ensure!(node.started(now()) == Next::Continue, "the server does not start");
    show_evidence(node);
    // SAFETY: it has no preconditions.
    let lighttpd = unsafe { libc::pthread_self() };
    thread::Builder::new().spawn(move || serve_host(lighttpd))?;
    confine::set(true);
    Ok(())
}

/// Answers the host's requests until one ends the server.
fn serve_host(lighttpd: libc::pthread_t) {
    // SAFETY: the main thread lives as long as the process.
    let send = |signal| unsafe { libc::pthread_kill(lighttpd, signal) };
    let is_to_drain = loop {
        thread::sleep(POLL_INTERVAL);
        let mut guard = node();
        let Some(node) = guard.as_mut() else { return };
        match node.poll(clock::tend().unwrap_or_else(now)) {
            Next::Continue | Next::Reloaded => show_evidence(node),
            Next::Done => break true,
            Next::Failed => break false,
        }
    };
    if let Some(server) = SERVER.get().filter(|_| is_to_drain) {
        send(libc::SIGINT);
        // When the time is up lighttpd says goodbye, but waits for ever for each client to close.
        thread::sleep(server.drain_time() + GOODBYE_TIME);
    }
    send(libc::SIGTERM);
}

fn show_evidence(node: &mut Node<WebProgram>) {
    let show = |server: &Server| {
        server.show(node.evidence(now()).map(AsRef::as_ref)).and(server.show_tunnel())
    };
    if let Some(Err(error)) = SERVER.get().map(show) {
        log::write(Severity::Warn, &format!("{error:#}"));
    }
}
