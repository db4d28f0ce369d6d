//! A node's life inside the enclave: sealed state, policy, handover and import.
//!
//! A [`Node`] serves one [`Program`], and knows nothing else of it. The host reaches it by
//! [`tunic_protocol`], and may send any request, alter or delete any file, and kill the enclave at
//! any moment. The defences:
//!
//! - Keys exist in the clear only in the enclave's memory, and leave it only in a parcel for
//!   an enclave that the sealed policy root vouches for.
//! - One sealed record names the whole state. Each change writes new files first and replaces the
//!   record last, so a kill leaves the old state or the new one.
//! - Keys that do not match the record stop the node. It never makes a second identity.
//!
//! The host can still put back an older copy of the whole folder: see docs/security.md.

pub mod clock;
mod data;
pub mod files;
mod inputs;
mod life;
mod passphrase;
mod platform;
mod program;
mod quoting;
mod record;
pub mod stack;
mod transfer;
pub mod tunnel;
mod vault;

pub use data::DataRules;
pub use life::{Next, Node};
pub use program::{Import, Keys, Program, Severity, Unavailable};
pub use record::Record;
pub use vault::Vault;
