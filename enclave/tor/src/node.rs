//! The one node of this process.

use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use tunic_node::{Next, Node, Severity};
use tunic_protocol::PlatformKind;

use crate::evidence::{self, Handle};
use crate::ffi::{Text, lock};
use crate::linked::LinkedTor;
use crate::program::{Tor, TorProgram};

static NODE: Mutex<Option<Node<TorProgram>>> = Mutex::new(None);

/// The trusted clock if it is on, and else the host's.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}

/// Calls the node, unless there is none or it is itself calling tor. Only the main thread comes
/// here, so a held lock means the latter.
pub fn with_node<T>(call: impl FnOnce(&mut Node<TorProgram>) -> T) -> Option<T> {
    NODE.try_lock().ok()?.as_mut().map(call)
}

/// Opens the node in the working directory, and configures tor if it is to start.
#[unsafe(no_mangle)]
extern "C" fn tunic_node_open(platform: Text) -> Next {
    let place = platform.get().unwrap_or_default().parse::<PlatformKind>();
    match place.and_then(|kind| Ok((kind, std::env::current_dir()?))) {
        Ok((kind, folder)) => {
            let (node, next) =
                Node::open(&folder, kind, TorProgram::new(Box::new(LinkedTor)), now());
            *lock(&NODE) = node;
            next
        }
        Err(error) => {
            LinkedTor.log(Severity::Error, &format!("--enclave: {error}"));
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

/// Makes `held` the node's current evidence, or null. It copies nothing.
#[unsafe(no_mangle)]
extern "C" fn tunic_node_update_evidence(held: &mut Option<Box<Handle>>) {
    let current = with_node(|node| node.evidence(now()).cloned()).flatten();
    if current.as_ref() != evidence::parsed(held.as_deref()) {
        *held = current.map(|evidence| Handle::new(Ok(evidence)));
    }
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

/// Whether the host is kept from seeing whom we talk to.
#[unsafe(no_mangle)]
extern "C" fn tunic_node_is_in_tunnel() -> bool {
    tunic_node::tunnel::is_joined()
}
