//! The one node of this process.

use std::ffi::{c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use tunic_node::{Next, Node, Severity};
use tunic_protocol::PlatformKind;
use tunic_torrc::Entry;

use crate::evidence::Handle;
use crate::ffi::{Keys, Text, c_string, lock};
use crate::program::{Tor, TorKeys, TorProgram};
use crate::{entries, trust};

static TOR: OnceLock<Callbacks> = OnceLock::new();
static NODE: Mutex<Option<Node<TorProgram>>> = Mutex::new(None);

type TakeTorrc = extern "C" fn(*const c_char) -> *mut c_char;

/// `tunic_tor_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Callbacks {
    log: extern "C" fn(c_int, *const c_char),
    lex: entries::Lex,
    validate: TakeTorrc,
    configure: TakeTorrc,
    get_keys: extern "C" fn(&mut Keys),
    rotate_onion_key: extern "C" fn() -> bool,
    serve_retired_keys: extern "C" fn(*const [u8; 32], usize),
    onion_key_grace_period: extern "C" fn() -> c_int,
    unlock_master_key: extern "C" fn(*const c_char, *const c_char, *const c_char) -> bool,
}

impl Tor for Callbacks {
    fn log(&self, severity: Severity, message: &str) {
        log(severity as c_int, message);
    }

    fn lex(&self, text: &[u8]) -> Vec<Entry> {
        entries::lex(self.lex, text)
    }

    fn validate(&self, text: &str) -> Result<(), String> {
        give_torrc(self.validate, text)
    }

    fn configure(&self, text: &str) -> Result<(), String> {
        give_torrc(self.configure, text)
    }

    fn keys(&self) -> TorKeys {
        let mut keys = Keys::default();
        (self.get_keys)(&mut keys);
        keys.get()
    }

    fn rotate_onion_key(&self) -> bool {
        (self.rotate_onion_key)()
    }

    fn serve_retired_keys(&self, secrets: &[[u8; 32]]) {
        (self.serve_retired_keys)(secrets.as_ptr(), secrets.len());
    }

    fn onion_key_grace_period(&self) -> u64 {
        (self.onion_key_grace_period)().unsigned_abs().into()
    }

    fn unlock_master_key(&self, encrypted: &Path, passphrase: &[u8], out: &Path) -> bool {
        let [encrypted, out] = [encrypted, out].map(|path| c_string(path.as_os_str().as_bytes()));
        (self.unlock_master_key)(encrypted.as_ptr(), c_string(passphrase).as_ptr(), out.as_ptr())
    }
}

fn give_torrc(take: TakeTorrc, text: &str) -> Result<(), String> {
    let error = take(c_string(text).as_ptr());
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: an error is a terminated string from `malloc`, which is ours to free.
    unsafe {
        let message = std::ffi::CStr::from_ptr(error).to_string_lossy().into_owned();
        libc::free(error.cast());
        Err(message)
    }
}

pub fn log(severity: c_int, message: &str) {
    if let Some(tor) = TOR.get() {
        (tor.log)(severity, c_string(message).as_ptr());
    }
}

/// The trusted clock if it is on, and else the host's.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}

/// Calls the node, unless there is none or it is itself calling tor. Only the main thread comes
/// here, so a held lock means the latter.
pub fn with_node<T>(call: impl FnOnce(&mut Node<TorProgram>) -> T) -> Option<T> {
    let mut node = NODE.try_lock().ok()?;
    let node = node.as_mut()?;
    let result = call(node);
    node.verifier().inspect(|verifier| trust::set(verifier));
    Some(result)
}

/// Opens the node in the working directory, and configures tor if it is to start.
#[unsafe(no_mangle)]
extern "C" fn tunic_node_open(platform: Text, tor: &Callbacks) -> Next {
    TOR.get_or_init(|| *tor);
    let place = platform.get().unwrap_or_default().parse::<PlatformKind>();
    match place.and_then(|kind| Ok((kind, std::env::current_dir()?))) {
        Ok((kind, folder)) => {
            let (node, next) = Node::open(&folder, kind, TorProgram::new(Box::new(*tor)), now());
            *lock(&NODE) = node;
            with_node(|_| next).unwrap_or(next)
        }
        Err(error) => {
            tor.log(Severity::Error, &format!("--enclave: {error}"));
            Next::Failed
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn tunic_node_started() -> Next {
    with_node(|node| node.started(now())).unwrap_or(Next::Failed)
}

#[unsafe(no_mangle)]
extern "C" fn tunic_node_poll() -> Next {
    with_node(|node| node.poll(now())).unwrap_or(Next::Failed)
}

#[unsafe(no_mangle)]
extern "C" fn tunic_node_close() {
    if let Some(node) = NODE.try_lock().ok().and_then(|mut node| node.take()) {
        node.close();
    }
}

/// The node's current evidence, or null.
#[unsafe(no_mangle)]
extern "C" fn tunic_node_evidence() -> Option<Box<Handle>> {
    with_node(|node| node.evidence(now()).cloned())?.map(|evidence| Handle::new(Ok(evidence)))
}

/// Whether new evidence is likely to come in a moment.
#[unsafe(no_mangle)]
extern "C" fn tunic_node_awaits_quote() -> bool {
    with_node(|node| node.awaits_quote()).unwrap_or(false)
}

#[unsafe(no_mangle)]
extern "C" fn tunic_node_would_strand_a_key() -> bool {
    with_node(|node| node.program().confined.would_strand_a_key(now())).unwrap_or(false)
}

/// Signs a TLS session's exporter value. Returns false outside enclave mode.
#[unsafe(no_mangle)]
extern "C" fn tunic_node_sign_link(exporter: &[u8; 32], signature: &mut [u8; 64]) -> bool {
    with_node(|node| *signature = node.program().link_key.sign(exporter)).is_some()
}
