//! What lighttpd may open and say once it serves.
//!
//! The key is a readable file inside the enclave, as are Gramine's own keys under `/dev`. The host
//! is a client, the back end and the owner of the files at once, and can:
//! - Ask for a path that leaves the site. lighttpd resolves `..` itself; should it ever fail to,
//!   no path outside the site opens.
//! - Put a link among the files. The host follows it, not Gramine, so it leads only to what the
//!   host can read. On `native`, where that includes the key, one into the node's state is refused.
//! - Cause messages that quote a request. They pass through [`Filter`].

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use libc::{EACCES, STDERR_FILENO, mode_t};
use tunic_node::layout;
use tunic_node::platform::PlatformKind;
use tunic_web::log::Filter;

use crate::{fresh, next};

thread_local! {
    /// True on lighttpd's thread while it serves.
    static IS_CONFINED: Cell<bool> = const { Cell::new(false) };
}

static BOUNDS: OnceLock<Bounds> = OnceLock::new();
static FILTER: Mutex<Filter> = Mutex::new(Filter::new());

struct Bounds {
    open: [PathBuf; 2],
    state: [PathBuf; 2],
    is_native: bool,
}

pub fn prepare(folder: &Path, kind: PlatformKind) {
    BOUNDS.get_or_init(|| Bounds {
        open: [layout::SITE, tunic_web::UPLOADS].map(|name| folder.join(name)),
        state: ["work/keys", layout::SEALED].map(|name| folder.join(name)),
        is_native: kind == PlatformKind::Native,
    });
}

/// Confines the calling thread, or frees it.
pub fn set(is_confined: bool) {
    IS_CONFINED.set(is_confined);
}

fn may_open(path: &Path) -> bool {
    let Some(Bounds { open, state, is_native }) = BOUNDS.get() else { return false };
    let is_under = |path: &Path, folders: &[PathBuf]| folders.iter().any(|f| path.starts_with(f));
    let leads_to_state = || path.canonicalize().is_ok_and(|real| is_under(&real, state));
    path == Path::new("/dev/null")
        || (is_under(path, open)
            && path.components().all(|part| part != Component::ParentDir)
            && !(*is_native && leads_to_state()))
}

/// Whether the caller is confined and may not use `path`. Sets errno if so.
unsafe fn is_refused(path: *const c_char) -> bool {
    // SAFETY: the caller gives a terminated string, and this is the calling thread's errno.
    unsafe {
        let path = || Path::new(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()));
        let is_refused = IS_CONFINED.get() && !may_open(path());
        if is_refused {
            *libc::__errno_location() = EACCES;
        }
        is_refused
    }
}

fn needs_fresh_figures() -> bool {
    IS_CONFINED.get() && BOUNDS.get().is_some_and(|bounds| !bounds.is_native)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
    // SAFETY: the caller keeps this same function's contract.
    unsafe { if is_refused(path) { -1 } else { next::open64(path, flags, mode) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stat64(path: *const c_char, to: *mut libc::stat64) -> c_int {
    // SAFETY: the caller keeps this same function's contract, and success fills `to`.
    unsafe {
        if is_refused(path) || next::stat64(path, to) != 0 {
            return -1;
        }
        if needs_fresh_figures() { fresh::by_path(path, &mut *to) } else { 0 }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fstat64(fd: c_int, to: *mut libc::stat64) -> c_int {
    // SAFETY: the caller keeps this same function's contract, and success fills `to`.
    unsafe {
        if next::fstat64(fd, to) != 0 {
            return -1;
        }
        if needs_fresh_figures() { fresh::by_descriptor(fd, &mut *to) } else { 0 }
    }
}

/// lighttpd logs to standard error, one message a call.
#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, buffer: *const c_void, len: usize) -> isize {
    // SAFETY: the caller has `len` bytes there, and keeps this same function's contract.
    unsafe {
        if fd != STDERR_FILENO || len == 0 || !IS_CONFINED.get() {
            return next::write(fd, buffer, len);
        }
        let message = std::slice::from_raw_parts(buffer.cast(), len);
        let mut filter = FILTER.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(line) = filter.pass(message, tunic_web::now()) {
            next::write(fd, line.as_ptr().cast(), line.len());
        }
        len as isize
    }
}
