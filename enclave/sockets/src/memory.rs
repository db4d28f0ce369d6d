//! Maps memory that the host shares.
//!
//! A hostile host can:
//! - Offer too little, or take it away. An access then faults, which ends the program.
//! - Have it mapped over private memory. Gramine maps it only outside the enclave.

use std::ffi::CStr;

use tunic_sockets_core::Errno;
use tunic_sockets_core::channel::Memory;

use crate::{checked, real};

/// The file that `variable` names, mapped for good. `None` if there is no such file.
pub fn map(variable: &CStr) -> Result<Option<&'static Memory>, Errno> {
    // SAFETY: the strings are terminated. The mapping is aligned, large enough and never removed,
    // and any content is a valid `Memory`.
    unsafe {
        let path = libc::getenv(variable.as_ptr());
        if path.is_null() {
            return Ok(None);
        }
        let fd = match checked(libc::open(path, libc::O_RDWR | libc::O_CLOEXEC)) {
            Err(libc::ENOENT) => return Ok(None),
            fd => fd?,
        };
        let (len, access) = (size_of::<Memory>(), libc::PROT_READ | libc::PROT_WRITE);
        let memory = libc::mmap(std::ptr::null_mut(), len, access, libc::MAP_SHARED, fd, 0);
        let mapped = checked(memory as isize);
        real::close(fd);
        mapped.map(|_| Some(&*memory.cast()))
    }
}
