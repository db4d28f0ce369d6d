//! `getifaddrs`, for which Gramine lacks netlink. tor finds its address with it, and an exit keeps
//! clients away from the host's other addresses.

use std::ffi::c_int;

use libc::{ifaddrs, sockaddr_storage};
use tunic_sockets_core::message::NO_SOCKET;
use tunic_sockets_core::{Address, Command};

use crate::{address, layer, real, returned};

#[repr(C)]
struct Entry {
    head: ifaddrs,
    address: sockaddr_storage,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getifaddrs(list: *mut *mut ifaddrs) -> c_int {
    let Some(mut layer) = layer::lock() else {
        // SAFETY: the caller keeps this same function's contract.
        return unsafe { real::getifaddrs(list) };
    };
    let answer = layer.ask(NO_SOCKET, Command::Interfaces);
    let found = layer.sockets.take_interfaces();
    drop(layer);
    // SAFETY: the block has a zeroed entry for each address, and `list` is the caller's to write.
    // It is one block with the first entry at its start, as glibc's `freeifaddrs` expects.
    returned(answer.and_then(|_| unsafe {
        *list = std::ptr::null_mut();
        if found.is_empty() {
            return Ok(0);
        }
        let entries = libc::calloc(found.len(), size_of::<Entry>()).cast::<Entry>();
        if entries.is_null() {
            return Err(libc::ENOMEM);
        }
        for (at, (ip, flags)) in found.into_iter().enumerate().rev() {
            let entry = entries.add(at);
            (*entry).address = address::encode(&Address::Ip((ip, 0).into())).0;
            (*entry).head.ifa_addr = (&raw mut (*entry).address).cast();
            (*entry).head.ifa_name = c"host".as_ptr().cast_mut();
            (*entry).head.ifa_flags = flags;
            (*entry).head.ifa_next = list.replace(entry.cast());
        }
        Ok(0)
    }))
}
