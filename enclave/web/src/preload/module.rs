//! `mod_tunic`: our hooks in lighttpd, which finds this module among the loaded symbols.
//!
//! The structures follow lighttpd's `plugin.h`, `request.h`, `array.h` and `buffer.h` of
//! [`VERSION`]. Any other version refuses the module, and does not start.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use super::memory;
use crate::headers;

/// 1.4.69.
const VERSION: usize = 0x01_04_45;
const HANDLER_GO_ON: c_int = 0;
const HANDLER_FINISHED: c_int = 1;
const HANDLER_COMEBACK: c_int = 2;
const CON_STATE_HANDLE_REQUEST: c_int = 5;
const LENGTH_REQUIRED: c_int = 411;
/// Marks a POST that states no length. No response can have this status.
const EMPTY_POST: c_int = 1;

static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);

type Hook<T> = Option<unsafe extern "C" fn(*mut T, *mut c_void) -> c_int>;

#[repr(C)]
struct Plugin {
    data: *mut c_void,
    handle_uri_raw: Hook<Request>,
    _uri_clean_to_response_start: [usize; 8],
    handle_request_reset: Hook<Request>,
    handle_connection_accept: Hook<c_void>,
    _connection_shut_wr: usize,
    handle_connection_close: Hook<c_void>,
    handle_trigger: Hook<c_void>,
    _sighup_and_waitpid: [usize; 2],
    init: Option<extern "C" fn() -> *mut c_void>,
    _priv_defaults_to_cleanup: [usize; 4],
    name: *const c_char,
    version: usize,
}

#[repr(C)]
struct Request {
    state: c_int,
    http_status: c_int,
    _h2state_to_h2_prio: [u32; 5],
    http_method: c_int,
    _http_version_to_rqst_header_len: [usize; 24],
    rqst_htags: u64,
    rqst_headers: Array,
    _uri_to_env: [usize; 19],
    reqbody_length: i64,
    _te_chunked_and_scratchpad: [i64; 2],
    http_host: *mut Buffer,
    _server_name: usize,
    target: Buffer,
    target_orig: Buffer,
    _pathinfo_to_resp_body_finished: [u8; 73],
    resp_body_started: u8,
    _resp_send_chunked_to_start_hp: [u8; 54],
    error_handler_saved_status: c_int,
    error_handler_saved_method: c_int,
}

#[repr(C)]
struct Array {
    data: *const *const Header,
    _sorted: usize,
    used: u32,
    _size: u32,
}

/// `data_string`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Header {
    key: Buffer,
    _methods: usize,
    _type: c_int,
    ext: c_int,
    value: Buffer,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Buffer {
    ptr: *const u8,
    /// With the terminator, or 0.
    used: u32,
    _size: u32,
}

impl Buffer {
    unsafe fn bytes(&self) -> &[u8] {
        match self.used {
            0 => &[],
            // SAFETY: lighttpd keeps so many bytes there.
            used => unsafe { slice::from_raw_parts(self.ptr, used as usize - 1) },
        }
    }
}

unsafe extern "C" {
    fn http_header_request_unset(request: *mut Request, id: c_int, key: *const u8, len: u32);
    fn buffer_copy_string_len(buffer: *mut Buffer, text: *const u8, len: usize);
    fn array_free_data(array: *mut Array);
    fn chunkqueue_chunk_pool_clear();
    fn request_pool_free();
}

#[unsafe(no_mangle)]
extern "C" fn mod_tunic_plugin_init(plugin: &mut Plugin) -> c_int {
    (plugin.name, plugin.version) = (c"tunic".as_ptr(), VERSION);
    plugin.init = Some(init);
    plugin.handle_uri_raw = Some(begin_request);
    plugin.handle_request_reset = Some(reset_request);
    plugin.handle_connection_accept = Some(opened);
    plugin.handle_connection_close = Some(closed);
    plugin.handle_trigger = Some(each_second);
    0
}

/// lighttpd checks the version only of a module that has a `plugin_data_base`, and frees that.
extern "C" fn init() -> *mut c_void {
    // SAFETY: it has no preconditions.
    unsafe { libc::calloc(3, size_of::<usize>()) }
}

/// Runs once the headers are parsed, and before any module that answers.
///
/// In front of an HTTP server, each error comes here too, as a GET for the error handler. All stay
/// errors but one: lighttpd refuses a POST without a length, whose body is empty by RFC 9112. That
/// refusal is the parser's last check, and has turned keep-alive off. So the back end is told a
/// length of 0, and nobody reads what follows the headers.
unsafe extern "C" fn begin_request(request: *mut Request, _: *mut c_void) -> c_int {
    // SAFETY: lighttpd lends us its request, and the two targets have buffers of their own.
    unsafe {
        match (*request).error_handler_saved_status {
            0 => {
                filter_headers(request);
                HANDLER_GO_ON
            }
            EMPTY_POST => {
                (*request).error_handler_saved_status = 0;
                (*request).http_method = (*request).error_handler_saved_method;
                let target = (*request).target_orig.bytes();
                buffer_copy_string_len(&raw mut (*request).target, target.as_ptr(), target.len());
                HANDLER_COMEBACK
            }
            error => {
                (*request).http_status = error;
                HANDLER_FINISHED
            }
        }
    }
}

unsafe fn filter_headers(request: *mut Request) {
    // SAFETY: lighttpd lends us its request. To unset a header empties its value, and moves nothing.
    unsafe {
        let has_body = (*request).reqbody_length != 0;
        for number in 0..(*request).rqst_headers.used as usize {
            let Header { key, ext, value, .. } = **(*request).rqst_headers.data.add(number);
            let name = key.bytes();
            if !headers::passes(name, value.bytes(), has_body) {
                http_header_request_unset(request, ext, name.as_ptr(), name.len() as u32);
            }
        }
    }
}

/// Runs when a request is over, and also just before lighttpd saves an error for its handler.
unsafe extern "C" fn reset_request(request: *mut Request, _: *mut c_void) -> c_int {
    // SAFETY: lighttpd lends us its request.
    unsafe {
        let Request { state, http_status, resp_body_started, .. } = *request;
        // The same status from a back end has started a response.
        match (state, http_status, resp_body_started) {
            (CON_STATE_HANDLE_REQUEST, LENGTH_REQUIRED, 0) => (*request).http_status = EMPTY_POST,
            _ => free_headers(request),
        }
    }
    HANDLER_GO_ON
}

/// lighttpd would keep each header's buffer for the next request, and the next client, at the
/// largest size that it has had. That adds up to megabytes for each connection.
unsafe fn free_headers(request: *mut Request) {
    // SAFETY: the request is over, and these two fields are all that refers to its headers.
    unsafe {
        ((*request).rqst_htags, (*request).http_host) = (0, ptr::null_mut());
        array_free_data(&raw mut (*request).rqst_headers);
    }
}

extern "C" fn opened(_: *mut c_void, _: *mut c_void) -> c_int {
    CONNECTIONS.fetch_add(1, Relaxed);
    HANDLER_GO_ON
}

/// Also runs for a connection that an earlier module has refused.
extern "C" fn closed(_: *mut c_void, _: *mut c_void) -> c_int {
    CONNECTIONS.store(CONNECTIONS.load(Relaxed).saturating_sub(1), Relaxed);
    HANDLER_GO_ON
}

extern "C" fn each_second(_: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: lighttpd empties these pools at this same point, though only once a minute.
    memory::tend(CONNECTIONS.load(Relaxed), || unsafe {
        chunkqueue_chunk_pool_clear();
        request_pool_free();
    });
    HANDLER_GO_ON
}
