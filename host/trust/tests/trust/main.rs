//! `verify` against relays played in this process, and the parsers behind the commands.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod descriptors;
mod fixtures;
mod link;
mod parsers;
