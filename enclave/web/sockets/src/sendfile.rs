//! `sendfile`, as a read and a write.

use std::ffi::c_int;

use libc::{SEEK_CUR, SEEK_SET, off_t};
use tunic_sockets::transfer::send_bytes;
use tunic_sockets::{checked, socket_calls, with};
use tunic_sockets_core::{Errno, Id};

/// What is read for a socket without room, which may be one that waits for it.
const LEAST: usize = 4096;

/// Sends up to `len` bytes of `file` from `start` on.
fn send_part(id: Id, file: c_int, start: off_t, len: usize) -> Result<isize, Errno> {
    let len = len.min(with(|layer| Ok(layer.sockets.room(id)))?.max(LEAST));
    let mut bytes = Vec::<u8>::with_capacity(len);
    // SAFETY: the buffer has room for `len` bytes, and keeps only those that were read.
    unsafe {
        let got = checked(libc::pread(file, bytes.as_mut_ptr().cast(), len, start))?;
        bytes.set_len(got as usize);
    }
    if bytes.is_empty() { Ok(0) } else { send_bytes(id, &bytes, 0, None) }
}

socket_calls!(
    unsafe fn sendfile(id: Id, file: c_int, at: *mut off_t, len: usize) -> Result<isize, Errno> {
        // SAFETY: the offset is null or the caller's, and `lseek` takes no pointer.
        unsafe {
            if let Some(at) = at.as_mut() {
                return send_part(id, file, *at, len).inspect(|sent| *at += *sent as off_t);
            }
            let start = checked(libc::lseek(file, 0, SEEK_CUR))?;
            let sent = send_part(id, file, start, len)?;
            libc::lseek(file, start + sent as off_t, SEEK_SET);
            Ok(sent)
        }
    }

    unsafe fn sendfile64(id: Id, file: c_int, at: *mut off_t, len: usize) -> Result<isize, Errno> {
        // SAFETY: the contracts are the same.
        unsafe { sendfile(id, file, at, len) }
    }
);
