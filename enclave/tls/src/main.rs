//! The enclave's process: the node on the main thread, and a thread for each lane.

mod door;
mod program;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, ptr, thread};

use anyhow::{Context, Result, bail, ensure};
use tunic_attest::text::utc;
use tunic_node::{Next, Node, Severity, clock, files};
use tunic_protocol::PlatformKind;
use tunic_tls_settings::DOOR;

use crate::program::TlsProgram;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The host's OpenSSL configuration could load a provider, or weaken the generator.
const OPENSSL_INIT_NO_LOAD_CONFIG: u64 = 0x80;
/// Lanes may still use OpenSSL as the process ends.
const OPENSSL_INIT_NO_ATEXIT: u64 = 0x8_0000;

/// The host's clock, in seconds since 1970.
fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}

fn log(severity: Severity, message: &str) {
    let severity = match severity {
        Severity::Error => "err",
        Severity::Warn => "warn",
        Severity::Notice => "notice",
    };
    let line = format!("{} [{severity}] Tunic: {message}\n", utc(now()));
    io::stderr().write_all(line.as_bytes()).ok();
}

fn main() -> ExitCode {
    let end = run().inspect_err(|error| log(Severity::Error, &format!("{error:#}")));
    u8::from(end.unwrap_or(Next::Failed) == Next::Failed).into()
}

fn run() -> Result<Next> {
    // The measured manifest fixes these arguments.
    let kind: PlatformKind = match &env::args().collect::<Vec<_>>()[..] {
        [_, option, platform] if option == "--enclave" => platform.parse()?,
        _ => bail!("this program runs only as a node; use `tunic run`"),
    };
    let options = OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT;
    // SAFETY: the settings may be null.
    let is_ready = unsafe { openssl_sys::OPENSSL_init_ssl(options, ptr::null()) } == 1;
    ensure!(is_ready, "OpenSSL does not start");

    let folder = env::current_dir()?;
    let (node, next) = Node::open(&folder, kind, TlsProgram::new(&folder), now());
    let Some(mut node) = node else { return Ok(next) };
    let end = if next == Next::Continue { serve(&mut node, &folder) } else { Ok(next) };
    node.close();
    end
}

fn serve(node: &mut Node<TlsProgram>, folder: &std::path::Path) -> Result<Next> {
    let mut next = node.started(now());
    if next != Next::Continue || !node.is_to_run() {
        return Ok(next);
    }
    show_evidence(node);
    let door = files::read_json(folder, DOOR)?.context("start the node with `tunic run`")?;
    let keeper = node.program().keeper()?.clone();
    let door = thread::Builder::new().spawn(move || door::admit(door, &keeper))?;
    while matches!(next, Next::Continue | Next::Reloaded) {
        if door.is_finished() {
            let cause = door.join().ok().context("the door's thread has failed")?;
            return Err(cause).context("servers can no longer reach the node");
        }
        show_evidence(node);
        thread::sleep(POLL_INTERVAL);
        next = node.poll(clock::tend().unwrap_or_else(now));
    }
    Ok(next)
}

fn show_evidence(node: &mut Node<TlsProgram>) {
    let evidence = node.evidence(now()).cloned();
    if let Err(error) = node.program().show(evidence.as_deref()) {
        log(Severity::Warn, &format!("{error:#}"));
    }
}
