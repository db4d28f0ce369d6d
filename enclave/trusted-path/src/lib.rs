//! The enclave's side of the trusted path to the SMM module. smm-firmware/README.md has the
//! formats, and docs/trusted-path.md the guarantees.
//!
//! Every byte passes through the host, which can forge, alter, replay, delay or drop it, and which
//! also runs the counter that measures short waits. The defences:
//!
//! | the host | is caught by |
//! |---|---|
//! | Pretends to be the firmware | [`boot`]: a fresh TPM quote ties the module's key to the ROM |
//! | Alters, replays or reorders frames | [`session`]: Noise, with each nonce used once, in order |
//! | Forges or replays the date | [`roughtime`]: a signature over our nonce |
//! | Delays the date | [`timeline`]: the firmware times the question |
//! | Stops or speeds up the counter | [`interpolation`]: a reading serves briefly, and few times |
//!
//! Those modules do no I/O. [`Firmware`] and [`Clock`] drive them through a [`Host`], and only
//! [`daemon`] makes system calls.

pub mod boot;
mod call;
mod clock;
mod crypto;
pub mod daemon;
mod fault;
mod firmware;
mod health;
pub mod interpolation;
pub mod operation;
pub mod roughtime;
pub mod session;
pub mod timeline;

pub use call::{Call, Host};
pub use clock::Clock;
pub use crypto::ClientKey;
pub use fault::PathFault;
pub use firmware::Firmware;
pub use health::{Health, Tampering};

/// A second in nanoseconds, the unit of every time here that is not marked otherwise.
pub const SECOND: u64 = 1_000_000_000;
