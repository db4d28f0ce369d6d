//! Measures the enclave's memory for [`crate::gauge`]. On `native` there is no enclave to fill.

use std::cell::Cell;

use tunic_node::Severity;

use super::confine;
use crate::gauge::{self, FEW_CONNECTIONS, Gauge};

thread_local! {
    static GAUGE: Cell<Gauge> = Cell::default();
}

/// Gramine and the C library answer from their own books. The host has no say.
fn is_short() -> bool {
    // SAFETY: zeros are a valid `sysinfo`, and the call fills it.
    let figures = unsafe {
        let mut figures = std::mem::zeroed();
        libc::sysinfo(&mut figures);
        figures
    };
    // SAFETY: it has no preconditions.
    let free = || unsafe { libc::mallinfo2() }.fordblks as u64;
    gauge::is_short(figures.totalram - figures.freeram, free)
}

/// Whether the caller's read or write must fail. Sets errno if so.
pub fn is_refused() -> bool {
    if !confine::serves_under_gramine() {
        return false;
    }
    let mut gauge = GAUGE.get();
    let is_refused = !gauge.admits(is_short);
    GAUGE.set(gauge);
    if is_refused {
        confine::report("Memory is short, so connections are cut");
        // SAFETY: this is the calling thread's errno.
        unsafe { *libc::__errno_location() = libc::ECONNRESET };
    }
    is_refused
}

/// Ends a server whose memory no connection holds, as it would refuse everyone for ever.
pub fn tend(connections: usize, empty_pools: impl FnOnce()) {
    if !confine::serves_under_gramine() || !is_short() {
        return;
    }
    empty_pools();
    if connections < FEW_CONNECTIONS && is_short() {
        confine::set(false);
        crate::log::write(Severity::Error, "Memory is used up; the server needs a restart.");
        std::process::exit(1);
    }
}
