//! What every TCP/IP stack needs around it: the [`Stack`] trait, the rings of [`packets`] that it
//! shares with the forwarder, and the [`wire`] that moves packets between the two.
//!
//! Nothing here makes a system call.

#![deny(unsafe_code)]

pub mod packets;
pub mod settings;
pub mod stack;
pub mod wire;

pub use stack::Stack;
