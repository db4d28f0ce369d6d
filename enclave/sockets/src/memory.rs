//! Maps memory that the host shares.
//!
//! A hostile host can:
//! - Offer too little, or take it away. An access then faults, which ends the program.
//! - Have it mapped over private memory. Gramine maps it only outside the enclave.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use tunic_sockets_core::channel::Memory;

/// The file that `variable` names, mapped for good. `None` if there is no such file.
pub fn map(variable: &str) -> io::Result<Option<&'static Memory>> {
    let path = std::env::var_os(variable).unwrap_or_default();
    let file = match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let (len, access) = (size_of::<Memory>(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the mapping is new, aligned, large enough and never removed, and any content is a
    // valid `Memory`.
    unsafe {
        match libc::mmap(std::ptr::null_mut(), len, access, libc::MAP_SHARED, file.as_raw_fd(), 0) {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            memory => Ok(Some(&*memory.cast())),
        }
    }
}
