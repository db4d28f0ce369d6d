//! Which descriptors are the layer's. Looking takes no lock, so files, pipes and signal handlers
//! never wait for a socket.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tunic_sockets_core::{Errno, Id};

/// One more than the highest descriptor that the manifest allows.
const LIMIT: usize = 1 << 16;
const FOREIGN: u64 = 0;
/// Odd, and beyond any count of sockets, so it is no id.
const EPOLL: u64 = u64::MAX;

static TABLE: [AtomicU64; LIMIT] = [const { AtomicU64::new(FOREIGN) }; LIMIT];

fn entry(fd: c_int) -> Option<&'static AtomicU64> {
    TABLE.get(usize::try_from(fd).ok()?)
}

/// The socket that `fd` stands for, if it is the layer's.
pub fn socket(fd: c_int) -> Option<Id> {
    Some(entry(fd)?.load(Relaxed)).filter(|id| !matches!(*id, FOREIGN | EPOLL))
}

/// Defines each function as written, and exports it under the C library's convention: with a
/// descriptor in the place of the id, and with -1 and `errno` for an error. A descriptor that is
/// not ours goes to the C library's function of that name, which the module `hidden` holds.
#[macro_export]
macro_rules! socket_calls {
    ($(
        unsafe fn $name:ident($id:ident: $Id:ty $(, $argument:ident: $type:ty)* $(,)?)
            -> Result<$result:ty, $Errno:ty> $body:block
    )*) => {
        $(unsafe fn $name($id: $Id $(, $argument: $type)*) -> Result<$result, $Errno> $body)*

        pub(crate) mod hidden {
            use super::*;
            tunic_dlsym::hidden! { $(fn $name(fd: c_int $(, $argument: $type)*) -> $result;)* }
        }

        mod exported {
            use super::*;
            $(#[unsafe(no_mangle)]
            pub unsafe extern "C" fn $name(fd: c_int $(, $argument: $type)*) -> $result {
                // SAFETY: the caller keeps the contract of the C library's function.
                unsafe {
                    match $crate::socket_of(fd) {
                        Some(id) => $crate::returned(super::$name(id $(, $argument)*)),
                        None => super::hidden::$name(fd $(, $argument)*),
                    }
                }
            })*
        }
    };
}

pub fn is_epoll(fd: c_int) -> bool {
    entry(fd).is_some_and(|entry| entry.load(Relaxed) == EPOLL)
}

pub fn epolls() -> impl Iterator<Item = c_int> {
    (0..LIMIT as c_int).filter(|fd| is_epoll(*fd))
}

pub fn has_room_for(fd: c_int) -> Result<(), Errno> {
    entry(fd).map(drop).ok_or(libc::EMFILE)
}

pub fn set_socket(fd: c_int, id: Id) {
    entry(fd).inspect(|entry| entry.store(id, Relaxed));
}

pub fn set_epoll(fd: c_int) {
    set_socket(fd, EPOLL);
}

pub fn clear(fd: c_int) {
    set_socket(fd, FOREIGN);
}
