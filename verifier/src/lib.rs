//! The commands that make and check trust: `verify`, `policy` and `collateral`.
//!
//! Whoever verifies, signs or imports trusts this code wholly, as a relay's users trust its enclave.

pub mod choice;
pub mod collateral;
pub mod http;
pub mod policy;
mod record;
pub mod tcb;
pub mod tls;
pub mod tor;
pub mod verify;

pub use verify::check_quote;
