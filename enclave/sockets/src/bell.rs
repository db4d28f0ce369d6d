//! The sockets on which a sleeping enclave is woken. A hostile host can ring them at will, which
//! costs a look at the rings; what it sends is thrown away.

use std::ffi::{CStr, c_int};
use std::io;
use std::net::Ipv4Addr;
use std::ptr::null_mut;

use libc::{EAGAIN, EINTR, MSG_DONTWAIT, MSG_NOSIGNAL, sockaddr_storage, socklen_t};
use tunic_sockets_core::channel::{Channel, Message};
use tunic_sockets_core::{Address, Errno};

use crate::layer::stop;
use crate::{address, checked, memory, real};

fn loopback(port: u16) -> (sockaddr_storage, socklen_t) {
    address::encode(&Address::Ip((Ipv4Addr::LOCALHOST, port).into()))
}

/// Takes our end of the memory that `variable` names, and connects to `peer`, which has the other.
/// `None` if there is no such memory.
pub fn attach<S: Message, R: Message>(
    variable: &CStr,
    peer: &str,
) -> Option<(Channel<'static, S, R>, Bell)> {
    let fail = |errno| -> ! {
        let cause = io::Error::from_raw_os_error(errno);
        stop(format_args!(
            "cannot reach its {peer}: {cause}. It needs /proc, and TCP on 127.0.0.1."
        ))
    };
    let channel = Channel::enclave(memory::map(variable).unwrap_or_else(|errno| fail(errno))?);
    let Some(port) = channel.peer_port() else {
        stop(format_args!(
            "its {peer} is of another release. Run the node with the tunic of its own release."
        ))
    };
    let bell = Bell::connect(port, |ours| channel.introduce(ours));
    Some((channel, bell.unwrap_or_else(|errno| fail(errno))))
}

/// The connection on which the enclave and its helper, or its stack, wake each other. It ends when
/// either dies.
pub struct Bell(pub c_int);

impl Bell {
    /// The other side takes only the caller whose own port `introduce` has put in the shared
    /// memory, which no other user can write.
    fn connect(port: u16, introduce: impl FnOnce(u16)) -> Result<Self, Errno> {
        let ((mut ours, mut len), (theirs, _), on) = (loopback(0), loopback(port), 1 as c_int);
        // SAFETY: each pointer is to a local of the length that goes with it.
        unsafe {
            let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
            let fd = checked(real::socket(libc::AF_INET, kind, 0))?;
            checked(real::bind(fd, (&raw const ours).cast(), len))?;
            checked(real::getsockname(fd, (&raw mut ours).cast(), &mut len))?;
            introduce(u16::from_be((*(&raw const ours).cast::<libc::sockaddr_in>()).sin_port));
            let (level, name) = (libc::IPPROTO_TCP, libc::TCP_NODELAY);
            checked(real::setsockopt(fd, level, name, (&raw const on).cast(), 4))?;
            checked(real::connect(fd, (&raw const theirs).cast(), len))?;
            Ok(Self(fd))
        }
    }

    /// `false` if the other side is gone.
    #[must_use]
    pub fn ring(&self) -> bool {
        let flags = MSG_DONTWAIT | MSG_NOSIGNAL;
        // SAFETY: the buffer has one byte.
        let sent = unsafe { real::sendto(self.0, [0u8].as_ptr().cast(), 1, flags, null_mut(), 0) };
        matches!(checked(sent), Ok(_) | Err(EAGAIN | EINTR))
    }

    /// Takes the rings that have come. `false` if the other side is gone.
    #[must_use]
    pub fn silence(&self) -> bool {
        let mut rings = [0u8; 64];
        let (to, len) = (rings.as_mut_ptr().cast(), rings.len());
        // SAFETY: the buffer has `len` bytes.
        let taken =
            unsafe { real::recvfrom(self.0, to, len, MSG_DONTWAIT, null_mut(), null_mut()) };
        matches!(checked(taken), Ok(1..) | Err(EAGAIN | EINTR))
    }
}
