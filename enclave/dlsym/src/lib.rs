//! Calls the functions that a library or a program hides behind its own of the same name.

#![no_std]

pub mod host_clock;

/// Defines each function as a call to the next library's of that name, which must exist and have
/// that signature. The crate that uses this must depend on `libc`.
///
/// The first call looks the address up. Later ones take no lock, so signal handlers may make them.
#[macro_export]
macro_rules! hidden {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        /// The next library's function of this name.
        ///
        /// # Safety
        /// As for that function.
        #[allow(non_snake_case)]
        pub unsafe fn $name($($argument: $type),*) -> $result {
            use ::core::ffi::c_void;
            use ::core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

            static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(::core::ptr::null_mut());
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            // SAFETY: the name is terminated, a later library has this function with this
            // signature, and the caller keeps its contract.
            unsafe {
                if ADDRESS.load(Relaxed).is_null() {
                    let name = concat!(stringify!($name), "\0");
                    ADDRESS.store(::libc::dlsym(::libc::RTLD_NEXT, name.as_ptr().cast()), Relaxed);
                }
                let address = ADDRESS.load(Relaxed);
                ::core::mem::transmute::<*mut c_void, Function>(address)($($argument),*)
            }
        }
    )*};
}
