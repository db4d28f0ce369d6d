//! mTCP, the stack of the secureTCP paper, as a second [`Stack`].
//!
//! The operator builds mTCP and names its tree in `MTCP_DIR`. `build.rs` then links it to the
//! module in `c/`, which gives it packets and time and mends its faults. Without `MTCP_DIR` this
//! crate still builds, and [`start`] refuses.

// Without mTCP the code is still compiled and linted, but nothing calls it.
#![cfg_attr(not(mtcp), allow(dead_code))]

mod commands;
mod connection;
mod engine;
mod screen;
mod stack;

use std::ffi::CStr;

use tunic_sockets_core::Stack;
use tunic_sockets_core::stack::Settings;

/// Starts mTCP. A process can have one at a time. An error gives cause and fix.
#[cfg(mtcp)]
pub fn start(settings: &Settings) -> Result<Box<dyn Stack + Send>, &'static CStr> {
    Ok(Box::new(stack::Mtcp::new(settings)?))
}

/// Says that this build has no mTCP.
#[cfg(not(mtcp))]
pub fn start(_: &Settings) -> Result<Box<dyn Stack + Send>, &'static CStr> {
    Err(c"this image was built without mTCP: choose the stack \"smoltcp\", \
        or build with MTCP_DIR as docs/mtcp.md describes")
}

#[cfg(all(test, not(mtcp)))]
#[test]
fn a_build_without_mtcp_says_how_to_get_it() {
    let ipv4 = Some([192, 0, 2, 1].into());
    let refusal = start(&Settings { ipv4, ipv6: None, mtu: 1420, seed: [0; 32] }).err().unwrap();
    assert!(refusal.to_str().unwrap().contains("MTCP_DIR"));
}
