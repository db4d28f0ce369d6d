//! The connection on which the enclave and its helper wake each other, and which ends when either
//! dies. A hostile host can ring it at will, which costs a look at the rings; what it sends is
//! thrown away.

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddr};
use std::ptr::null_mut;

use libc::{EAGAIN, EINTR, MSG_DONTWAIT, MSG_NOSIGNAL};
use tunic_net::channel::EnclaveEnd;
use tunic_net::{Address, Errno};

use crate::{address, checked, real};

pub struct Bell(pub c_int);

impl Bell {
    /// Connects to the helper's `port`. The helper takes only the caller whose own port stands in
    /// the shared memory, which no other user can write.
    pub fn connect(channel: &EnclaveEnd, port: u16) -> Result<Self, Errno> {
        let loopback = |port| address::encode(&Address::Ip((Ipv4Addr::LOCALHOST, port).into()));
        let ((mut ours, mut len), (theirs, _)) = (loopback(0), loopback(port));
        let on: c_int = 1;
        // SAFETY: each pointer is to a local of the length that goes with it.
        unsafe {
            let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
            let fd = checked(real::socket(libc::AF_INET, kind, 0))?;
            let (level, name) = (libc::IPPROTO_TCP, libc::TCP_NODELAY);
            checked(real::setsockopt(fd, level, name, (&raw const on).cast(), 4))?;
            checked(real::bind(fd, (&raw const ours).cast(), len))?;
            checked(real::getsockname(fd, (&raw mut ours).cast(), &mut len))?;
            let Address::Ip(SocketAddr::V4(ours)) = address::read((&raw const ours).cast(), len)?
            else {
                return Err(libc::EAFNOSUPPORT);
            };
            channel.introduce(ours.port());
            checked(real::connect(fd, (&raw const theirs).cast(), len))?;
            Ok(Self(fd))
        }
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
        let mut rings = [0u8; 64];
        let (buffer, len) = (rings.as_mut_ptr().cast(), rings.len());
        // SAFETY: the buffer has `len` bytes.
        let got =
            unsafe { real::recvfrom(self.0, buffer, len, MSG_DONTWAIT, null_mut(), null_mut()) };
        matches!(checked(got), Ok(1..) | Err(EAGAIN | EINTR))
    }
}
