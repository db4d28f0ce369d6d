//! `sendfile`, as a read and a write.

use std::ffi::c_int;

use libc::{SEEK_CUR, SEEK_SET, off_t};
use tunic_sockets_core::Errno;

use crate::descriptors::ours_or;
use crate::layer::with;
use crate::transfer::send;
use crate::{checked, returned};

/// What is read for a socket without room, which may be one that waits for it.
const LEAST: usize = 4096;

/// Sends up to `len` bytes of `file` from `start` on.
fn send_part(fd: c_int, file: c_int, start: off_t, len: usize) -> Result<isize, Errno> {
    let mut bytes = Vec::<u8>::with_capacity(len);
    let buffer = bytes.as_mut_ptr().cast();
    // SAFETY: the buffer has room for `len` bytes, and only those that were read are sent.
    unsafe {
        match checked(libc::pread(file, buffer, len, start))? {
            0 => Ok(0),
            got => checked(send(fd, buffer, got as usize, 0)),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendfile(fd: c_int, file: c_int, offset: *mut off_t, len: usize) -> isize {
    let id = ours_or!(sendfile(fd, file, offset, len));
    returned(with(|layer| Ok(layer.sockets.room(id))).and_then(|room| {
        let len = len.min(room.max(LEAST));
        // SAFETY: the offset is null or the caller's, and `lseek` takes no pointer.
        unsafe {
            if let Some(offset) = offset.as_mut() {
                return send_part(fd, file, *offset, len).inspect(|sent| *offset += *sent as off_t);
            }
            let start = checked(libc::lseek(file, 0, SEEK_CUR))?;
            let sent = send_part(fd, file, start, len)?;
            libc::lseek(file, start + sent as off_t, SEEK_SET);
            Ok(sent)
        }
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendfile64(fd: c_int, file: c_int, offset: *mut off_t, len: usize) -> isize {
    // SAFETY: the contracts are the same.
    unsafe { sendfile(fd, file, offset, len) }
}
