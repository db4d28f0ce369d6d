//! Socket options, flags and figures.

use std::ffi::{c_int, c_ulong, c_void};

use libc::{EFAULT, EINVAL, socklen_t};
use tunic_sockets_core::Command;
use tunic_sockets_core::message::{Answer, Figures};

use crate::descriptors::ours_or;
use crate::layer::with;
use crate::{real, returned};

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

#[unsafe(no_mangle)]
unsafe extern "C" fn getsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    to: *mut c_void,
    len: *mut socklen_t,
) -> c_int {
    let id = ours_or!(getsockopt(fd, level, name, to, len));
    let option = (level, name);
    returned(with(|layer| {
        if to.is_null() || len.is_null() {
            return Err(EFAULT);
        }
        let value = if option == (libc::IPPROTO_TCP, libc::TCP_INFO) {
            tcp_info(layer.sockets.tcp_state(id)?, layer.sockets.figures(id, true)?)
        } else if let Some(value) = layer.sockets.own_option(id, option) {
            value.to_ne_bytes().into()
        } else {
            match layer.ask(id, Command::GetOption(option))? {
                Answer::Value(value) => value.to_ne_bytes().into(),
                Answer::Local(_) => return Err(libc::EIO),
            }
        };
        // SAFETY: the caller has `*len` bytes there, and we copy no more than that.
        unsafe {
            *len = (*len).min(value.len() as socklen_t);
            std::ptr::copy_nonoverlapping(value.as_ptr(), to.cast(), *len as usize);
        }
        Ok(0)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    from: *const c_void,
    len: socklen_t,
) -> c_int {
    let id = ours_or!(setsockopt(fd, level, name, from, len));
    if from.is_null() || (len as usize) < size_of::<c_int>() {
        return returned(Err(EINVAL));
    }
    // SAFETY: the caller has at least an integer there.
    let value = unsafe { from.cast::<c_int>().read_unaligned() };
    returned(with(|layer| layer.sockets.set_option(id, (level, name), value)).map(|()| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
    let id = ours_or!(fcntl(fd, command, argument));
    if matches!(command, libc::F_GETFD | libc::F_SETFD) {
        // SAFETY: these take no pointer.
        return unsafe { real::fcntl(fd, command, argument) };
    }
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
    let id = ours_or!(ioctl(fd, request, argument));
    match request {
        // SAFETY: these take no pointer.
        libc::FIOCLEX | libc::FIONCLEX => return unsafe { real::ioctl(fd, request, argument) },
        libc::FIONBIO | libc::FIONREAD | SIOCOUTQNSD => {}
        _ => return returned(Err(libc::ENOTTY)),
    }
    returned(with(|layer| {
        // SAFETY: these three take a pointer to an integer.
        let value = unsafe { argument.as_mut() }.ok_or(EFAULT)?;
        match request {
            libc::FIONBIO => *layer.sockets.nonblocking(id)? = *value != 0,
            libc::FIONREAD => *value = layer.sockets.available(id)? as c_int,
            _ => *value = layer.sockets.figures(id, false)?.notsent as c_int,
        }
        Ok(0)
    }))
}
