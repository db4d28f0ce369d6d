//! Reading and writing in parts.

use std::ffi::c_int;

use libc::{EFAULT, EINVAL, EOPNOTSUPP, MSG_DONTWAIT, MSG_TRUNC, MSG_WAITALL, iovec, msghdr};
use tunic_sockets::transfer::{bytes_mut, finish, receive, recipient, send_bytes, slice};
use tunic_sockets::{socket_calls, with};
use tunic_sockets_core::{Errno, Id, Received, window};

unsafe fn parts<'a>(parts: *const iovec, count: usize) -> Result<&'a [iovec], Errno> {
    // SAFETY: the caller has `count` parts there.
    if count <= libc::UIO_MAXIOV as usize { unsafe { slice(parts, count) } } else { Err(EINVAL) }
}

/// The bytes of `parts`, as far as one call with these flags can send them.
unsafe fn gather(id: Id, parts: &[iovec], flags: c_int) -> Result<Vec<u8>, Errno> {
    // Of more than a window, a socket that does not block takes no more than a window anyway.
    let blocks = flags & MSG_DONTWAIT == 0 && !with(|l| l.sockets.nonblocking(id).copied())?;
    let limit = if blocks { usize::MAX } else { window::MAX };
    let mut bytes = Vec::new();
    for part in parts {
        let len = part.iov_len.min(limit - bytes.len());
        // SAFETY: each part describes bytes of the caller's.
        bytes.extend_from_slice(unsafe { slice(part.iov_base.cast(), len) }?);
    }
    Ok(bytes)
}

unsafe fn receive_parts(id: Id, parts: &[iovec], flags: c_int) -> Result<Received, Errno> {
    let room = parts.iter().fold(0usize, |sum, part| sum.saturating_add(part.iov_len));
    let mut bytes = vec![0; if flags & MSG_WAITALL != 0 { room } else { room.min(window::MAX) }];
    let received = receive(id, &mut bytes, flags)?;
    let mut rest = &bytes[..received.len];
    for part in parts {
        let (now, later) = rest.split_at(part.iov_len.min(rest.len()));
        // SAFETY: each part describes bytes of the caller's.
        unsafe { bytes_mut(part.iov_base, now.len()) }?.copy_from_slice(now);
        rest = later;
    }
    Ok(received)
}

socket_calls!(
    unsafe fn writev(id: Id, list: *const iovec, count: c_int) -> Result<isize, Errno> {
        // SAFETY: the pointers are the caller's.
        send_bytes(id, &unsafe { gather(id, parts(list, count as usize)?, 0) }?, 0, None)
    }

    unsafe fn sendmsg(id: Id, message: *const msghdr, flags: c_int) -> Result<isize, Errno> {
        // SAFETY: the pointers are the caller's.
        unsafe {
            let message = message.as_ref().ok_or(EFAULT)?;
            if message.msg_controllen > 0 {
                return Err(EOPNOTSUPP);
            }
            let bytes = gather(id, parts(message.msg_iov, message.msg_iovlen)?, flags)?;
            send_bytes(id, &bytes, flags, recipient(message.msg_name.cast(), message.msg_namelen)?)
        }
    }

    unsafe fn readv(id: Id, list: *const iovec, count: c_int) -> Result<isize, Errno> {
        // SAFETY: the pointers are the caller's.
        Ok(unsafe { receive_parts(id, parts(list, count as usize)?, 0) }?.len as isize)
    }

    unsafe fn recvmsg(id: Id, message: *mut msghdr, flags: c_int) -> Result<isize, Errno> {
        // SAFETY: the pointers are the caller's.
        unsafe {
            let message = message.as_mut().ok_or(EFAULT)?;
            let got = receive_parts(id, parts(message.msg_iov, message.msg_iovlen)?, flags)?;
            let is_cut = got.datagram.as_ref().is_some_and(|(_, whole)| *whole > got.len);
            message.msg_flags = if is_cut { MSG_TRUNC } else { 0 };
            message.msg_controllen = 0;
            Ok(finish(&got, flags, message.msg_name.cast(), &mut message.msg_namelen))
        }
    }
);
