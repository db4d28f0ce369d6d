//! mTCP in memory and on a simulated clock. Without `MTCP_DIR` there is nothing to test, and
//! `tests/test_mtcp.py` reports the skip.

#![cfg(mtcp)]
#![allow(clippy::unwrap_used, clippy::panic)]

mod hostile;
mod rig;
mod segment;
mod senders;
mod sockets;
