//! What crosses an enclave's boundary, and so what the host and a node must agree on.
//!
//! The host runs the enclave in the node's folder ([`layout`]), gives it orders through two files
//! ([`mailbox`]), fetches its quotes ([`quoting`]), carries its [`parcel`]s and reads its
//! [`metrics`]. Today's host also runs older nodes, so every format here only grows.

mod identity;
pub mod layout;
pub mod mailbox;
pub mod metrics;
pub mod parcel;
mod platform;
pub mod quoting;
mod secret;
mod self_check;

pub use identity::{Identity, RelayIdentity, Stage};
pub use platform::PlatformKind;
pub use secret::{Files, Secret};
pub use self_check::self_check;
