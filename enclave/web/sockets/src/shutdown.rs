//! Ending one direction of a stream.

use std::ffi::c_int;

use libc::EINVAL;
use tunic_sockets::{socket_calls, with};
use tunic_sockets_core::{Errno, Id};

socket_calls!(
    unsafe fn shutdown(id: Id, how: c_int) -> Result<c_int, Errno> {
        if !(libc::SHUT_RD..=libc::SHUT_RDWR).contains(&how) {
            return Err(EINVAL);
        }
        with(|layer| {
            layer.wake_sleeper();
            layer.sockets.shutdown(id, how != libc::SHUT_WR, how != libc::SHUT_RD).map(|()| 0)
        })
    }
);
