//! The commands that look after one node.

pub mod console;
mod enclave;
pub mod folder;
pub mod handover;
pub mod helper;
pub mod import;
pub mod init;
mod report;
pub mod run;
mod staging;
