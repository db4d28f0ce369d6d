//! Reading and writing.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use libc::{EFAULT, EOPNOTSUPP, EPIPE, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, sockaddr, socklen_t};
use tunic_sockets_core::{Address, Errno, Id, Received};

use crate::layer::blocking;
use crate::{address, socket_calls};

/// The caller's items. Null is an error, unless there are none.
pub unsafe fn slice<'a, T>(start: *const T, len: usize) -> Result<&'a [T], Errno> {
    match (len, start.is_null()) {
        (0, _) => Ok(&[]),
        (_, true) => Err(EFAULT),
        // SAFETY: the caller has `len` items there.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, len) }),
    }
}

/// As [`slice()`], for bytes to write to.
pub unsafe fn bytes_mut<'a>(start: *mut c_void, len: usize) -> Result<&'a mut [u8], Errno> {
    match (len, start.is_null()) {
        (0, _) => Ok(&mut []),
        (_, true) => Err(EFAULT),
        // SAFETY: the caller has `len` bytes there, for us alone during the call.
        _ => Ok(unsafe { std::slice::from_raw_parts_mut(start.cast(), len) }),
    }
}

/// A null or empty address is none.
pub unsafe fn recipient(to: *const sockaddr, len: socklen_t) -> Result<Option<Address>, Errno> {
    // SAFETY: the caller has `len` bytes there.
    (!to.is_null() && len > 0).then(|| unsafe { address::read(to, len) }).transpose()
}

/// `sendto`.
pub fn send_bytes(id: Id, bytes: &[u8], flags: c_int, to: Option<Address>) -> Result<isize, Errno> {
    if flags & (libc::MSG_OOB | libc::MSG_FASTOPEN) != 0 {
        return Err(EOPNOTSUPP);
    }
    let mut sent = 0;
    // A blocking socket takes everything, and a failure after the first byte only ends the call.
    let result = blocking(id, flags, |layer| {
        sent += layer.sockets.send(id, &bytes[sent..], to.clone())?;
        if sent < bytes.len() { Err(libc::EAGAIN) } else { Ok(()) }
    });
    if sent == 0 && result == Err(EPIPE) && flags & libc::MSG_NOSIGNAL == 0 {
        // SAFETY: it takes no pointer, and the lock is free for a handler.
        unsafe { libc::raise(libc::SIGPIPE) };
    }
    if sent > 0 { Ok(sent as isize) } else { result.map(|()| 0) }
}

/// `recvfrom`, up to [`finish`].
pub fn receive(id: Id, buffer: &mut [u8], flags: c_int) -> Result<Received, Errno> {
    if flags & (libc::MSG_OOB | libc::MSG_ERRQUEUE) != 0 {
        return Err(EOPNOTSUPP);
    }
    let peek = flags & MSG_PEEK != 0;
    let mut total = blocking(id, flags, |layer| layer.sockets.receive(id, buffer, peek))?;
    let wants_all = flags & MSG_WAITALL != 0 && !peek && total.datagram.is_none();
    while wants_all && (1..buffer.len()).contains(&total.len) {
        let rest = &mut buffer[total.len..];
        match blocking(id, flags, |layer| layer.sockets.receive(id, rest, false)) {
            Ok(Received { len: len @ 1.., .. }) => total.len += len,
            _ => break,
        }
    }
    Ok(total)
}

/// Stores the sender, and gives the length to return.
pub unsafe fn finish(
    got: &Received,
    flags: c_int,
    from: *mut sockaddr,
    len: *mut socklen_t,
) -> isize {
    // SAFETY: the caller has `*len` bytes there.
    unsafe { address::write(got.datagram.as_ref().map(|(from, _)| from), from, len) };
    got.datagram.as_ref().filter(|_| flags & MSG_TRUNC != 0).map_or(got.len, |d| d.1) as isize
}

socket_calls!(
    unsafe fn write(id: Id, from: *const c_void, len: usize) -> Result<isize, Errno> {
        // SAFETY: the contracts are the same.
        unsafe { send(id, from, len, 0) }
    }

    unsafe fn send(id: Id, from: *const c_void, len: usize, flags: c_int) -> Result<isize, Errno> {
        // SAFETY: the pointer is the caller's.
        send_bytes(id, unsafe { slice(from.cast(), len) }?, flags, None)
    }

    unsafe fn sendto(
        id: Id,
        from: *const c_void,
        len: usize,
        flags: c_int,
        to: *const sockaddr,
        to_len: socklen_t,
    ) -> Result<isize, Errno> {
        // SAFETY: the pointers are the caller's.
        unsafe { send_bytes(id, slice(from.cast(), len)?, flags, recipient(to, to_len)?) }
    }

    unsafe fn read(id: Id, to: *mut c_void, len: usize) -> Result<isize, Errno> {
        // SAFETY: the contracts are the same, but that reading nothing always works.
        if len == 0 { Ok(0) } else { unsafe { recv(id, to, len, 0) } }
    }

    unsafe fn recv(id: Id, to: *mut c_void, len: usize, flags: c_int) -> Result<isize, Errno> {
        // SAFETY: the contracts are the same.
        unsafe { recvfrom(id, to, len, flags, null_mut(), null_mut()) }
    }

    unsafe fn recvfrom(
        id: Id,
        to: *mut c_void,
        len: usize,
        flags: c_int,
        from: *mut sockaddr,
        from_len: *mut socklen_t,
    ) -> Result<isize, Errno> {
        // SAFETY: the pointers are the caller's.
        unsafe { Ok(finish(&receive(id, bytes_mut(to, len)?, flags)?, flags, from, from_len)) }
    }
);
