//! Copying descriptors.

use std::ffi::c_int;

use libc::EOPNOTSUPP;
use tunic_sockets::{release, returned, socket_of};

use crate::real;

/// A copy of a socket would be a copy of its placeholder, so it is refused.
fn duplicate(fd: c_int, replaced: Option<c_int>, call: impl FnOnce() -> c_int) -> c_int {
    if socket_of(fd).is_some() {
        return returned(Err(EOPNOTSUPP));
    }
    let copy = call();
    if replaced == Some(copy) && copy != fd {
        release(copy);
    }
    copy
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup(fd: c_int) -> c_int {
    // SAFETY: it takes no pointer.
    duplicate(fd, None, || unsafe { real::dup(fd) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup2(fd: c_int, new: c_int) -> c_int {
    // SAFETY: it takes no pointer.
    duplicate(fd, Some(new), || unsafe { real::dup2(fd, new) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup3(fd: c_int, new: c_int, flags: c_int) -> c_int {
    // SAFETY: it takes no pointer.
    duplicate(fd, Some(new), || unsafe { real::dup3(fd, new, flags) })
}
