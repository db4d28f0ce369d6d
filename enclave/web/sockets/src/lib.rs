//! The web image's socket layer: all of `tunic-sockets`, and the calls that tor never makes.
//!
//! Each function has the contract of the C library's that it replaces.

mod duplicate;
mod fortified;
mod names;
mod poll;
mod real;
mod sendfile;
mod shutdown;
mod vectored;
