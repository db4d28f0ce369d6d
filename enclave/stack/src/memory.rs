//! Maps the memory that the host shares. If there is too little, an access faults, which ends the
//! enclave.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use tunic_sockets_core::channel;
use tunic_stack_core::packets;

/// What is shared with the program.
pub fn link_memory() -> Result<&'static channel::Memory> {
    // SAFETY: any content is a valid `Memory`.
    unsafe { map("TUNIC_STACK") }.context("the program's memory is missing; use `tunic run`")
}

/// What is shared with the forwarder.
pub fn packet_memory() -> Result<&'static packets::Memory> {
    // SAFETY: any content is a valid `Memory`.
    unsafe { map("TUNIC_PACKETS") }.context("the forwarder's memory is missing; use `tunic run`")
}

/// Maps the file that `variable` names, for good. The manifest fixes the variable's value.
///
/// # Safety
/// Any content must be a valid `T`, at any moment.
unsafe fn map<T>(variable: &str) -> Result<&'static T> {
    let file = File::options().read(true).write(true).open(std::env::var(variable)?)?;
    let (len, access) = (size_of::<T>(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the mapping is new, aligned, large enough and never removed.
    unsafe {
        match libc::mmap(std::ptr::null_mut(), len, access, libc::MAP_SHARED, file.as_raw_fd(), 0) {
            libc::MAP_FAILED => Err(io::Error::last_os_error().into()),
            memory => Ok(&*memory.cast()),
        }
    }
}
