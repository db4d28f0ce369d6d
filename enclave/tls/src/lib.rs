//! The TLS of a server that runs outside: its private key, its session keys and its ticket keys.
//!
//! The server's `libssl.so.3` sends records in and gets plaintext back, or the reverse. That caller
//! is hostile. It can:
//! - Send any bytes. They meet only [`wire`] and rustls, and a bad request fails its connection.
//! - Ask for a secret. No request returns one, and rustls' key log and export are never turned on.
//! - Want bytes signed. The key signs only handshakes, which hold fresh randomness from inside.
//! - Ask for a weak version, cipher or group. It can only narrow what [`site`] offers.
//! - Supply a certificate, an OCSP response or a verdict on a client's certificate. Those decide
//!   whom the server talks to, which it could decide anyway, as it has the plaintext.

#![forbid(unsafe_code)]

mod clients;
mod keeper;
mod lane;
mod resumption;
pub mod site;
pub mod wire;

pub use keeper::Keeper;
pub use lane::{Caller, Lane};
