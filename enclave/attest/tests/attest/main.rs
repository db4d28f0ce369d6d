//! The crate through its public interface, on the simulated platform.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod builds;
mod evidence;
mod key_label;
mod local_proof;
mod machines;
mod pairing;
mod parsers;
mod platform;
mod policy;
mod released;
mod seal;
mod statements;
mod trusted_path;
mod tunnel;
mod verifier;
mod world;
