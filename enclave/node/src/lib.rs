//! A node's life inside the enclave: sealed state, policy, handover and import.
//!
//! The host runs the enclave in the node's folder ([`layout`]) and talks to it through two files
//! ([`mailbox`]). It may send any request, alter or delete any file, and kill the enclave at any
//! moment. The defences:
//!
//! - Keys exist in the clear only in the enclave's memory, and leave it only in a [`parcel`] for
//!   an enclave that the sealed policy root vouches for.
//! - One sealed record names the whole state. Each change writes new files first and replaces the
//!   record last, so a kill leaves the old state or the new one.
//! - Keys that do not match the record stop the node. It never makes a second identity.
//!
//! The host can still put back an older copy of the whole folder: see docs/security.md.

mod access;
pub mod clock;
mod confined;
mod data;
pub mod files;
mod inputs;
pub mod keys;
pub mod layout;
mod lock;
pub mod mailbox;
mod node;
pub mod parcel;
pub mod platform;
mod program;
pub mod quoting;
mod record;
mod standing;
mod tor;
mod transfer;
pub mod tunnel;
mod vault;

pub use files::{Files, Secret};
pub use node::{Next, Node};
pub use program::{Program, WebServer};
pub use record::{Identity, RelayIdentity, Stage};
pub use standing::Standing;
pub use tor::{Severity, Tor, TorKeys};

/// The name under which policies list tor's measurements.
pub const PROGRAM: &str = "tor";
