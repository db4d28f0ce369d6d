//! The commands that look after one node.

mod adopt;
mod bandwidth;
mod clock;
mod companion;
pub mod console;
mod disk;
mod door;
mod enclave;
pub mod folder;
pub mod handover;
pub mod health;
pub mod helper;
mod hosts;
pub mod import;
pub mod init;
mod integrity;
mod memory;
mod onion;
pub mod onion_client;
mod quoter;
pub mod reload;
mod report;
mod restart;
mod rival;
pub mod run;
mod seccomp;
mod site;
mod staging;
pub mod tunnel;
pub mod web;

pub use enclave::LOCK;
