//! Maps memory that the host shares.
//!
//! A hostile host can:
//! - Offer too little, or take it away. An access then faults, which ends the program.
//! - Have it mapped over private memory. Gramine maps it only outside the enclave.

use std::ffi::CStr;

use tunic_sockets_core::Errno;

use crate::{checked, real};

/// The file that `variable` names, mapped for good. `None` if there is no such file.
///
/// # Safety
/// Any content must be a valid `T`, at any moment.
pub unsafe fn map<T>(variable: &CStr) -> Result<Option<&'static T>, Errno> {
    // SAFETY: the strings are terminated. The mapping is aligned, large enough and never removed.
    unsafe {
        let path = libc::getenv(variable.as_ptr());
        if path.is_null() {
            return Ok(None);
        }
        let fd = match checked(libc::open(path, libc::O_RDWR | libc::O_CLOEXEC)) {
            Err(libc::ENOENT) => return Ok(None),
            fd => fd?,
        };
        let (len, access) = (size_of::<T>(), libc::PROT_READ | libc::PROT_WRITE);
        let memory = libc::mmap(std::ptr::null_mut(), len, access, libc::MAP_SHARED, fd, 0);
        let mapped = checked(memory as isize);
        real::close(fd);
        mapped.map(|_| Some(&*memory.cast()))
    }
}
