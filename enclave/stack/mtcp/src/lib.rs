//! mTCP, the stack of the secureTCP paper, as a second [`Stack`].
//!
//! The operator builds mTCP and names its tree in `MTCP_DIR`. `build.rs` then links it to the
//! module in `c/`, which gives it packets and time and mends its faults. Without `MTCP_DIR` this
//! crate is still compiled and linted, but nothing that calls [`start`] links.

mod commands;
mod connection;
mod engine;
mod screen;
mod stack;

use tunic_stack_core::Stack;
use tunic_stack_core::stack::Settings;

/// Starts mTCP. A process can have one at a time. An error gives cause and fix.
pub fn start(settings: &Settings) -> Result<Box<dyn Stack + Send>, &'static str> {
    Ok(Box::new(stack::Mtcp::new(settings)?))
}
