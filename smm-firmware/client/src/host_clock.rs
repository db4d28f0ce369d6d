//! The host's clocks, in a program that hides the C library's names for them behind its own.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use libc::{clockid_t, time_t, timespec, timeval};

use crate::SECOND;

macro_rules! hidden {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        /// The next library's function of this name.
        ///
        /// # Safety
        /// As for the C library's.
        pub unsafe fn $name($($argument: $type),*) -> $result {
            static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            let address = find(&ADDRESS, concat!(stringify!($name), "\0"));
            // SAFETY: the C library has this function with this signature.
            unsafe { std::mem::transmute::<*mut c_void, Function>(address)($($argument),*) }
        }
    )*};
}

hidden! {
    fn clock_gettime(clock: clockid_t, to: *mut timespec) -> c_int;
    fn gettimeofday(to: *mut timeval, zone: *mut c_void) -> c_int;
    fn time(to: *mut time_t) -> time_t;
}

fn find(address: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    if address.load(Relaxed).is_null() {
        let name = CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default();
        // SAFETY: the name is terminated.
        address.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }, Relaxed);
    }
    address.load(Relaxed)
}

/// What the host says that `clock` shows. Nonsense gives another number, never an error.
pub fn read(clock: clockid_t) -> u64 {
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { clock_gettime(clock, &mut now) };
    (now.tv_sec as u64).wrapping_mul(SECOND).wrapping_add(now.tv_nsec as u64)
}
