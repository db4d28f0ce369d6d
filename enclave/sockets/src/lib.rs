//! The socket layer under the C library's names, for `LD_PRELOAD`.
//!
//! Each function has the contract of the one that it replaces, which is also what makes its
//! pointers safe to use. A descriptor that is not the layer's goes straight to the C library.

#![allow(clippy::missing_safety_doc)]

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
compile_error!("fcntl and ioctl rely on how x86-64 Linux passes variable arguments");

mod address;
mod bell;
mod carrier;
mod clock;
mod descriptors;
mod interfaces;
mod join;
mod layer;
mod memory;
mod names;
mod options;
mod real;
mod setup;
mod sleep;
pub mod transfer;
mod wait;

use tunic_sockets_core::Errno;

// For the libraries that add to this one: the web image's, and the tests'.
pub use crate::carrier::Carrier;
pub use crate::descriptors::socket as socket_of;
pub use crate::join::{carry_by, has_joined};
pub use crate::layer::{lock, start, with};
pub use crate::{clock::across, setup::release, sleep::sleep, wait::Deadline};

/// Turns a result into the C library's convention.
pub fn returned<T: From<i8>>(result: Result<T, Errno>) -> T {
    result.unwrap_or_else(|errno| {
        // SAFETY: this is the calling thread's errno.
        unsafe { *libc::__errno_location() = errno };
        T::from(-1)
    })
}

/// The reverse of [`returned`].
pub fn checked<T: From<i8> + PartialOrd>(value: T) -> Result<T, Errno> {
    // SAFETY: this is the calling thread's errno.
    if value < T::from(0) { Err(unsafe { *libc::__errno_location() }) } else { Ok(value) }
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = layer::start;

#[used]
#[unsafe(link_section = ".fini_array")]
static FINISH: extern "C" fn() = layer::finish;
