//! Gives the tunnel's key to the TCP/IP stack's enclave, and asks how that fares.
//!
//! What a hostile host can do, and the defence:
//!
//! - Start another stack, a debug one or none, or replay an earlier run. The key goes only to the
//!   build that our own measurement pins, once the CPU has vouched for it in this run.
//! - Supply bad settings. The stack ends, and the socket layer stops the node.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tunic_attest::{Measurement, Platform, pairing};
use tunic_sockets_core::join::{IOCTL, Request, Setup, Totals};
use zeroize::Zeroizing;

/// Puts all of this process's traffic, except loopback, into the tunnel for good. The file `pin`
/// holds the stack's measurement, and is a part of ours.
pub fn join(platform: &dyn Platform, pin: &Path, setup: &Setup) -> Result<()> {
    let pinned = std::fs::read_to_string(pin).context("the image pins no TCP/IP stack")?;
    let pinned: Measurement = pinned.trim().parse()?;
    let mut has_layer = false;
    let key =
        pairing::call(platform, &pinned, |greeting| has_layer = ask(Request::Greet(greeting)))?;
    ensure!(has_layer, "the socket layer is not loaded; use `tunic run`");
    let key = key.context(
        "the TCP/IP stack is not the one that this build pins, on this CPU and without debugging; \
         put image/stack back from this node's release",
    )?;
    let json = Zeroizing::new(serde_json::to_vec(setup)?);
    let request = Request::Join { link_key: &key, setup: json.as_ptr(), len: json.len(), clock };
    ensure!(ask(request), "the socket layer has not joined");
    Ok(())
}

/// The stack's exact totals, if this process has joined a tunnel.
pub fn totals() -> Option<Totals> {
    let mut totals = Totals::default();
    ask(Request::Count(&mut totals)).then_some(totals)
}

fn ask(mut request: Request) -> bool {
    // SAFETY: the layer takes this type under this number, and a kernel refuses the descriptor.
    unsafe { libc::ioctl(IOCTL.0, IOCTL.1, &raw mut request) == 0 }
}

/// The program's own names come before the layer's, so this is the trusted clock when that is on.
pub extern "C" fn clock() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    (now.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(now.tv_nsec as u64)
}
