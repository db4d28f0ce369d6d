//! The functions by which a program joins its tunnel, and asks how that fares.
//!
//! A hostile host can withhold the helper or the forwarder's memory. The join then fails, and the
//! program must not go on.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tunic_sockets_core::join::{Settings, StackName};
use tunic_sockets_core::packets::Port;
use tunic_sockets_core::wire::{self, Wire};
use tunic_sockets_core::{Stack, stack};
use tunic_stack_wireguard::WireGuard;

use crate::bell::PacketBell;
use crate::tunnel::Tunnel;
use crate::{descriptors, layer, memory, wait};

/// The variable that names the forwarder's memory. The manifest fixes its value.
const MEMORY_VARIABLE: &CStr = c"TUNIC_PACKETS";

static HAS_JOINED: AtomicBool = AtomicBool::new(false);

pub fn has_joined() -> bool {
    HAS_JOINED.load(Relaxed)
}

fn new_stack(settings: &Settings) -> Result<Box<dyn Stack + Send>, &'static CStr> {
    let mut seed = [0; 32];
    // SAFETY: the buffer has this length. Gramine answers from the processor, not the host.
    if unsafe { libc::getentropy(seed.as_mut_ptr().cast(), seed.len()) } != 0 {
        return Err(c"the system gives no random numbers");
    }
    let &Settings { ipv4, ipv6, mtu, stack, .. } = settings;
    let settings = stack::Settings { ipv4, ipv6, mtu, seed };
    match stack {
        StackName::Smoltcp => Ok(Box::new(tunic_stack_smoltcp::Smoltcp::new(&settings))),
        StackName::Mtcp => tunic_stack_mtcp::start(&settings),
    }
}

/// Puts the program's sockets behind `tunnel`, or says why not.
pub fn join(
    tunnel: Box<dyn wire::Tunnel + Send>,
    settings: &Settings,
) -> Result<(), &'static CStr> {
    if has_joined() {
        return Err(c"the program has joined its tunnel already");
    }
    let stack = new_stack(settings)?;
    let mut layer = layer::lock().ok_or(c"the socket helper is missing: start with `tunic run`")?;
    // SAFETY: any content is a valid `Memory`.
    let memory = unsafe { memory::map(MEMORY_VARIABLE) }.ok().flatten();
    let memory = memory.ok_or(c"the forwarder's memory is missing: start with `tunic run`")?;
    let bell = PacketBell::open().map_err(|_| c"the tunnel needs UDP on 127.0.0.1")?;
    descriptors::epolls()
        .try_for_each(|epoll| wait::listen_for(epoll, [-1, bell.fd]))
        .map_err(|_| c"the program's epoll instances take no more descriptors")?;
    let wire = Wire::new(stack, tunnel, Port::enclave(memory, bell.port), settings.mtu);
    if !layer.sockets.join(Tunnel::new(wire, bell)) {
        return Err(c"the program must join its tunnel before it opens a socket");
    }
    HAS_JOINED.store(true, Relaxed);
    layer.pump();
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tunic_tunnel_join(
    secret: *const [u8; 32],
    settings: *const u8,
    len: usize,
) -> *const c_char {
    // SAFETY: the caller has a key and `len` bytes there.
    let (secret, settings) = unsafe { (&*secret, std::slice::from_raw_parts(settings, len)) };
    let settings = Settings::decode(settings).ok_or(c"the tunnel's settings are not sound");
    let joined = settings.and_then(|settings| {
        let tunnel = WireGuard::new(secret, &settings);
        join(Box::new(tunnel.ok_or(c"the gateway's key is not a WireGuard key")?), &settings)
    });
    joined.err().map_or(std::ptr::null(), CStr::as_ptr)
}

/// Keeps [`tunic_sockets_core::join::Counters`]' contract.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tunic_tunnel_counters(to: *mut u8, room: usize) -> usize {
    let counters = layer::lock().and_then(|mut layer| Some(layer.tunnel()?.wire.counters()));
    let mut len = 0;
    for line in counters.iter().flatten().map(|(name, value)| format!("{name} {value}\n")) {
        if line.len() <= room - len {
            // SAFETY: the caller has `room` bytes there.
            unsafe { std::ptr::copy_nonoverlapping(line.as_ptr(), to.add(len), line.len()) };
            len += line.len();
        }
    }
    len
}

const _: (tunic_sockets_core::join::Join, tunic_sockets_core::join::Counters) =
    (tunic_tunnel_join, tunic_tunnel_counters);
