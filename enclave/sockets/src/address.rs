//! Addresses to and from `sockaddr`. Only the fields that name an end leave the enclave, never the
//! padding or whatever follows a path.

use std::array::from_fn;
use std::net::{IpAddr, SocketAddr};

use libc::{EAFNOSUPPORT, EFAULT, EINVAL, sockaddr, sockaddr_storage, socklen_t};
use tunic_sockets_core::{Address, Errno};

const V4_LEN: usize = size_of::<libc::sockaddr_in>();
const V6_LEN: usize = size_of::<libc::sockaddr_in6>();
const STORAGE_LEN: usize = size_of::<sockaddr_storage>();

pub unsafe fn read(address: *const sockaddr, len: socklen_t) -> Result<Address, Errno> {
    let len = len as usize;
    if address.is_null() {
        return Err(EFAULT);
    } else if !(2..=STORAGE_LEN).contains(&len) {
        return Err(EINVAL);
    }
    // SAFETY: the caller has `len` bytes there.
    let bytes = unsafe { std::slice::from_raw_parts(address.cast::<u8>(), len) };
    let port = || u16::from_be_bytes([bytes[2], bytes[3]]);
    let ip = |ip: IpAddr| Ok(Address::Ip((ip, port()).into()));
    match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
        libc::AF_INET if len >= V4_LEN => ip(from_fn::<u8, 4, _>(|at| bytes[4 + at]).into()),
        libc::AF_INET6 if len >= V6_LEN => ip(from_fn::<u8, 16, _>(|at| bytes[8 + at]).into()),
        libc::AF_UNIX => {
            let path: Vec<u8> = bytes[2..].iter().copied().take_while(|byte| *byte != 0).collect();
            let is_path = (1..=Address::MAX_PATH).contains(&path.len());
            is_path.then_some(Address::Unix(path)).ok_or(EINVAL)
        }
        libc::AF_INET | libc::AF_INET6 => Err(EINVAL),
        _ => Err(EAFNOSUPPORT),
    }
}

pub fn encode(address: &Address) -> (sockaddr_storage, socklen_t) {
    // SAFETY: zeros are a valid `sockaddr_storage`.
    let mut storage: sockaddr_storage = unsafe { std::mem::zeroed() };
    // SAFETY: it has this size, and any bytes are valid in it.
    let bytes = unsafe { &mut *(&raw mut storage).cast::<[u8; STORAGE_LEN]>() };
    let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
    let (family, len) = match address {
        Address::Ip(SocketAddr::V4(ip)) => {
            put(2, &ip.port().to_be_bytes());
            put(4, &ip.ip().octets());
            (libc::AF_INET, V4_LEN)
        }
        Address::Ip(SocketAddr::V6(ip)) => {
            put(2, &ip.port().to_be_bytes());
            put(8, &ip.ip().octets());
            (libc::AF_INET6, V6_LEN)
        }
        Address::Unix(path) => {
            put(2, path);
            (libc::AF_UNIX, 2 + path.len() + usize::from(!path.is_empty()))
        }
    };
    put(0, &(family as u16).to_ne_bytes());
    (storage, len as socklen_t)
}

/// Stores as much as fits, and the whole length. Does nothing if the caller wants no address.
pub unsafe fn write(address: Option<&Address>, to: *mut sockaddr, len: *mut socklen_t) {
    if to.is_null() || len.is_null() {
        return;
    }
    let encoded = address.map(encode);
    // SAFETY: the caller has `*len` bytes at `to`, and we copy no more than that.
    unsafe {
        if let Some((storage, whole)) = &encoded {
            let count = (*len).min(*whole) as usize;
            std::ptr::copy_nonoverlapping((&raw const *storage).cast::<u8>(), to.cast(), count);
        }
        *len = encoded.map_or(0, |(_, whole)| whole);
    }
}
