//! Making, connecting, naming and closing sockets.

use std::ffi::c_int;

use libc::{EAGAIN, EINPROGRESS, EINVAL, EOPNOTSUPP, sockaddr, socklen_t};
use tunic_sockets_core::message::{Answer, Family, Kind};
use tunic_sockets_core::{Command, Errno};

use crate::descriptors::ours_or;
use crate::join::has_joined;
use crate::layer::{self, with};
use crate::tunnel::Tunnel;
use crate::{address, descriptors, real, returned};

const FLAGS: c_int = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;

fn covered(domain: c_int, kind: c_int, protocol: c_int) -> Option<(Family, Kind)> {
    let family = match domain {
        libc::AF_INET => Family::V4,
        libc::AF_INET6 => Family::V6,
        libc::AF_UNIX => Family::Unix,
        _ => return None,
    };
    match (family, kind & !FLAGS, protocol) {
        (_, libc::SOCK_STREAM, 0) => Some((family, Kind::Stream)),
        (Family::Unix, ..) => None,
        (_, libc::SOCK_STREAM, libc::IPPROTO_TCP) => Some((family, Kind::Stream)),
        (_, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => Some((family, Kind::Datagram)),
        _ => None,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn socket(domain: c_int, flags: c_int, protocol: c_int) -> c_int {
    match covered(domain, flags, protocol).zip(layer::lock()) {
        Some(((family, kind), mut layer)) => {
            returned(layer.install(flags, |layer| Ok(layer.sockets.open(family, kind))))
        }
        // A raw socket, or one of another protocol, would lead around the tunnel.
        None if domain != libc::AF_UNIX && has_joined() => returned(Err(libc::EPROTONOSUPPORT)),
        // SAFETY: it takes no pointer.
        None => unsafe { real::socket(domain, flags, protocol) },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bind(fd: c_int, to: *const sockaddr, len: socklen_t) -> c_int {
    let id = ours_or!(bind(fd, to, len));
    // SAFETY: the caller has `len` bytes there.
    let to = unsafe { address::read(to, len) };
    returned(with(|layer| layer.ask(id, Command::Bind(to?))).map(|_| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn listen(fd: c_int, backlog: c_int) -> c_int {
    let id = ours_or!(listen(fd, backlog));
    returned(with(|layer| layer.ask(id, Command::Listen(backlog))).map(|_| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn connect(fd: c_int, to: *const sockaddr, len: socklen_t) -> c_int {
    let id = ours_or!(connect(fd, to, len));
    // SAFETY: the caller has `len` bytes there.
    let to = unsafe { address::read(to, len) };
    let must_wait = with(|layer| match layer.sockets.connect(id, to?) {
        Err(EINPROGRESS) if !*layer.sockets.nonblocking(id)? => Ok(true),
        result => result.and_then(|()| layer.answer()).map(|_| false),
    });
    returned(match must_wait {
        Ok(true) => layer::blocking(id, 0, |layer| {
            if layer.sockets.readiness(id) == 0 {
                return Err(EAGAIN);
            }
            match layer.sockets.own_option(id, (libc::SOL_SOCKET, libc::SO_ERROR)) {
                Some(0) => Ok(0),
                errno => Err(errno.unwrap_or(libc::EBADF)),
            }
        }),
        result => result.map(|_| 0),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn accept(fd: c_int, peer: *mut sockaddr, len: *mut socklen_t) -> c_int {
    // SAFETY: the contracts are the same.
    unsafe { accept4(fd, peer, len, 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn accept4(
    fd: c_int,
    peer: *mut sockaddr,
    len: *mut socklen_t,
    flags: c_int,
) -> c_int {
    let id = ours_or!(accept4(fd, peer, len, flags));
    returned(layer::blocking(id, 0, |layer| {
        // A descriptor costs two calls into Gramine.
        if layer.sockets.is_idle_listener(id) {
            return Err(EAGAIN);
        }
        layer.install(flags, |layer| {
            let (connection, address) = layer.sockets.accept(id)?;
            // SAFETY: the caller has `*len` bytes there.
            unsafe { address::write(Some(&address), peer, len) };
            Ok(connection)
        })
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shutdown(fd: c_int, how: c_int) -> c_int {
    let id = ours_or!(shutdown(fd, how));
    returned(with(|layer| {
        if !(libc::SHUT_RD..=libc::SHUT_RDWR).contains(&how) {
            return Err(EINVAL);
        }
        layer.wake_sleeper();
        layer.sockets.shutdown(id, how != libc::SHUT_WR, how != libc::SHUT_RD).map(|()| 0)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getsockname(fd: c_int, to: *mut sockaddr, len: *mut socklen_t) -> c_int {
    let id = ours_or!(getsockname(fd, to, len));
    let local = with(|layer| match layer.sockets.local_address(id) {
        Some(local) => Ok(local),
        None => match layer.ask(id, Command::LocalAddress)? {
            Answer::Local(local) => Ok(local),
            Answer::Value(_) => Err(libc::EIO),
        },
    });
    // SAFETY: the caller has `*len` bytes there.
    returned(local.map(|local| unsafe { address::write(Some(&local), to, len) }).map(|()| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getpeername(fd: c_int, to: *mut sockaddr, len: *mut socklen_t) -> c_int {
    let id = ours_or!(getpeername(fd, to, len));
    let peer = with(|layer| layer.sockets.peer_address(id));
    // SAFETY: the caller has `*len` bytes there.
    returned(peer.map(|peer| unsafe { address::write(Some(&peer), to, len) }).map(|()| 0))
}

/// Drops what the layer knows of a descriptor that is being closed.
fn release(fd: c_int) {
    let socket = descriptors::socket(fd);
    if socket.is_some() || descriptors::is_epoll(fd) {
        descriptors::clear(fd);
        let released: Result<(), Errno> = with(|layer| {
            match socket {
                Some(id) => layer.sockets.close(id),
                None => {
                    layer.sockets.forget_epoll(fd);
                    layer.tunnel().map(Tunnel::end_event_loop);
                }
            }
            Ok(())
        });
        released.ok();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    release(fd);
    // SAFETY: it takes no pointer.
    unsafe { real::close(fd) }
}

/// A copy of a socket would be a copy of its placeholder, so it is refused.
fn duplicate(fd: c_int, replaced: Option<c_int>, call: impl FnOnce() -> c_int) -> c_int {
    if descriptors::socket(fd).is_some() {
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
