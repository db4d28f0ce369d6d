//! A TLS server's key and certificates, as the programs `web` and `tls` both keep them.

pub mod certificate;
pub mod chain;
mod holder;
pub mod sealed;

pub use holder::Holder;
