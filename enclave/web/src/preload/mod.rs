//! Makes Debian's unmodified lighttpd a node, through `LD_PRELOAD`.
//!
//! Each function here has the contract of the one that it replaces, which is also what makes its
//! pointers safe to use.
//!
//! A hostile host can hide this library, and the loader then goes on without it. lighttpd does not
//! know the manifest's arguments, so it exits, having unsealed nothing.

#![allow(clippy::missing_safety_doc)]

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
compile_error!("open64 relies on how x86-64 Linux passes variable arguments");

mod alpn;
mod confine;
mod forget;
mod fresh;
mod handshake;
mod life;
mod memory;
mod module;
mod next;
mod pwritev;
mod tickets;
