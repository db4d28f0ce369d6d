//! The sockets on which a sleeping enclave is woken. A hostile host can ring them at will, which
//! costs a look at the rings; what it sends is thrown away.

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddr};
use std::ptr::null_mut;

use libc::{EAGAIN, EINTR, MSG_DONTWAIT, MSG_NOSIGNAL, sockaddr_storage, socklen_t};
use tunic_sockets_core::channel::EnclaveEnd;
use tunic_sockets_core::{Address, Errno};

use crate::{address, checked, real};

fn loopback(port: u16) -> (sockaddr_storage, socklen_t) {
    address::encode(&Address::Ip((Ipv4Addr::LOCALHOST, port).into()))
}

/// One of the C library's sockets on 127.0.0.1, and its port.
fn bound(kind: c_int) -> Result<(c_int, u16), Errno> {
    let (mut ours, mut len) = loopback(0);
    // SAFETY: each pointer is to a local of the length that goes with it.
    unsafe {
        let fd = checked(real::socket(libc::AF_INET, kind | libc::SOCK_CLOEXEC, 0))?;
        checked(real::bind(fd, (&raw const ours).cast(), len))?;
        checked(real::getsockname(fd, (&raw mut ours).cast(), &mut len))?;
        match address::read((&raw const ours).cast(), len)? {
            Address::Ip(SocketAddr::V4(ours)) => Ok((fd, ours.port())),
            _ => Err(libc::EAFNOSUPPORT),
        }
    }
}

/// Throws away what has come, and returns its length.
fn drain(fd: c_int) -> Result<isize, Errno> {
    let mut rings = [0u8; 64];
    let (buffer, len) = (rings.as_mut_ptr().cast(), rings.len());
    // SAFETY: the buffer has `len` bytes.
    checked(unsafe { real::recvfrom(fd, buffer, len, MSG_DONTWAIT, null_mut(), null_mut()) })
}

/// The connection on which the enclave and its helper wake each other. It ends when either dies.
pub struct Bell(pub c_int);

impl Bell {
    /// Connects to the helper's `port`. The helper takes only the caller whose own port stands in
    /// the shared memory, which no other user can write.
    pub fn connect(channel: &EnclaveEnd, port: u16) -> Result<Self, Errno> {
        let (fd, ours) = bound(libc::SOCK_STREAM)?;
        channel.introduce(ours);
        let ((theirs, len), on): (_, c_int) = (loopback(port), 1);
        // SAFETY: each pointer is to a local of the length that goes with it.
        unsafe {
            let (level, name) = (libc::IPPROTO_TCP, libc::TCP_NODELAY);
            checked(real::setsockopt(fd, level, name, (&raw const on).cast(), 4))?;
            checked(real::connect(fd, (&raw const theirs).cast(), len))?;
        }
        Ok(Self(fd))
    }

    /// `false` if the helper is gone.
    #[must_use]
    pub fn ring(&self) -> bool {
        let flags = MSG_DONTWAIT | MSG_NOSIGNAL;
        // SAFETY: the buffer has one byte.
        let sent = unsafe { real::sendto(self.0, [0u8].as_ptr().cast(), 1, flags, null_mut(), 0) };
        matches!(checked(sent), Ok(_) | Err(EAGAIN | EINTR))
    }

    /// Takes the rings that have come. `false` if the helper is gone.
    #[must_use]
    pub fn silence(&self) -> bool {
        matches!(drain(self.0), Ok(1..) | Err(EAGAIN | EINTR))
    }
}

/// The port to which the forwarder sends a datagram. It outlives any one forwarder.
pub struct PacketBell {
    pub fd: c_int,
    pub port: u16,
}

impl PacketBell {
    pub fn open() -> Result<Self, Errno> {
        bound(libc::SOCK_DGRAM).map(|(fd, port)| Self { fd, port })
    }

    /// Wakes another of our threads. If this fails, that one sleeps its time out.
    pub fn ring(&self) {
        let (to, len) = loopback(self.port);
        let (byte, to) = (c"".as_ptr().cast(), (&raw const to).cast());
        // SAFETY: the buffer has one byte, and the address `len`.
        unsafe { real::sendto(self.fd, byte, 1, MSG_DONTWAIT, to, len) };
    }

    pub fn silence(&self) {
        drain(self.fd).ok();
    }
}

impl Drop for PacketBell {
    fn drop(&mut self) {
        // SAFETY: it takes no pointer.
        unsafe { real::close(self.fd) };
    }
}
