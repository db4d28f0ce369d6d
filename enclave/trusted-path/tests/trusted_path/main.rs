//! The protocol cores, on what a real TPM, module or server would not make. The end-to-end tests
//! run the client against those.
#![allow(clippy::unwrap_used)]

mod boot;
mod interpolation;
mod operation;
mod roughtime;
mod server;
mod timeline;
mod tpm;
