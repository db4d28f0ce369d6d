//! `verify` against relays and servers played in this process, and the parsers behind the commands.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod certificates;
mod descriptors;
mod fixtures;
mod https;
mod link;
mod parsers;
mod ratls;
mod site;
