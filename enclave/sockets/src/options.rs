//! Socket options, flags and figures.

use std::ffi::{c_int, c_ulong, c_void};

use libc::{EFAULT, EINVAL, socklen_t};
use tunic_sockets_core::message::{Answer, Figures};
use tunic_sockets_core::{Command, Errno, Id};

use crate::layer::{Layer, with};
use crate::{descriptors, real, returned, socket_calls};

const SIOCOUTQNSD: c_ulong = 0x894b;

/// A `struct tcp_info` with the state and what KIST reads. The rest is zero.
fn tcp_info(state: u8, figures: Figures) -> Vec<u8> {
    use std::mem::offset_of;
    let mut info = vec![0; size_of::<libc::tcp_info>()];
    info[offset_of!(libc::tcp_info, tcpi_state)] = state;
    for (at, value) in [
        (offset_of!(libc::tcp_info, tcpi_snd_cwnd), figures.cwnd),
        (offset_of!(libc::tcp_info, tcpi_unacked), figures.unacked),
        (offset_of!(libc::tcp_info, tcpi_snd_mss), figures.mss),
    ] {
        info[at..at + 4].copy_from_slice(&value.to_ne_bytes());
    }
    info
}

fn option_value(layer: &mut Layer, id: Id, option: (c_int, c_int)) -> Result<Vec<u8>, Errno> {
    if option == (libc::IPPROTO_TCP, libc::TCP_INFO) {
        return Ok(tcp_info(layer.sockets.tcp_state(id)?, layer.sockets.figures(id, true)?));
    }
    let own = layer.sockets.own_option(id, option).map(|value| Ok(Answer::Value(value)));
    match own.unwrap_or_else(|| layer.ask(id, Command::GetOption(option)))? {
        Answer::Value(value) => Ok(value.to_ne_bytes().into()),
        Answer::Local(_) => Err(libc::EIO),
    }
}

socket_calls!(
    unsafe fn getsockopt(
        id: Id,
        level: c_int,
        name: c_int,
        to: *mut c_void,
        len: *mut socklen_t,
    ) -> Result<c_int, Errno> {
        if to.is_null() || len.is_null() {
            return Err(EFAULT);
        }
        let value = with(|layer| option_value(layer, id, (level, name)))?;
        // SAFETY: the caller has `*len` bytes there, and we copy no more than that.
        unsafe {
            *len = (*len).min(value.len() as socklen_t);
            std::ptr::copy_nonoverlapping(value.as_ptr(), to.cast(), *len as usize);
        }
        Ok(0)
    }

    unsafe fn setsockopt(
        id: Id,
        level: c_int,
        name: c_int,
        from: *const c_void,
        len: socklen_t,
    ) -> Result<c_int, Errno> {
        if from.is_null() || (len as usize) < size_of::<c_int>() {
            return Err(EINVAL);
        }
        // SAFETY: the caller has at least an integer there.
        let value = unsafe { from.cast::<c_int>().read_unaligned() };
        with(|layer| layer.sockets.set_option(id, (level, name), value)).map(|()| 0)
    }
);

#[unsafe(no_mangle)]
unsafe extern "C" fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
    let is_for_placeholder = matches!(command, libc::F_GETFD | libc::F_SETFD);
    let Some(id) = descriptors::socket(fd).filter(|_| !is_for_placeholder) else {
        // SAFETY: the caller keeps this same function's contract.
        return unsafe { real::fcntl(fd, command, argument) };
    };
    returned(with(|layer| {
        let nonblocking = layer.sockets.nonblocking(id)?;
        match command {
            libc::F_GETFL => Ok(libc::O_RDWR | if *nonblocking { libc::O_NONBLOCK } else { 0 }),
            libc::F_SETFL => {
                *nonblocking = argument as c_int & libc::O_NONBLOCK != 0;
                Ok(0)
            }
            _ => Err(libc::EOPNOTSUPP),
        }
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int {
    // SAFETY: the contracts are the same.
    unsafe { fcntl(fd, command, argument) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_int) -> c_int {
    if (fd, request) == tunic_sockets_core::join::IOCTL {
        // SAFETY: this request takes a pointer to a `Request`.
        return returned(unsafe { crate::join::obey(&mut *argument.cast()) }.map(|()| 0));
    }
    let is_for_placeholder = matches!(request, libc::FIOCLEX | libc::FIONCLEX);
    let Some(id) = descriptors::socket(fd).filter(|_| !is_for_placeholder) else {
        // SAFETY: the caller keeps this same function's contract.
        return unsafe { real::ioctl(fd, request, argument) };
    };
    // SAFETY: only the three requests that take a pointer to an integer call this.
    let value = || unsafe { argument.as_mut() }.ok_or(EFAULT);
    returned(with(|layer| {
        match request {
            libc::FIONBIO => *layer.sockets.nonblocking(id)? = *value()? != 0,
            libc::FIONREAD => *value()? = layer.sockets.available(id)? as c_int,
            SIOCOUTQNSD => *value()? = layer.sockets.figures(id, false)?.notsent as c_int,
            _ => return Err(libc::ENOTTY),
        }
        Ok(0)
    }))
}
