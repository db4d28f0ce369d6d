//! Obeys a node's requests about its tunnel.
//!
//! A hostile host can withhold the helper or the stack. The program then stops. It can also pose
//! as the stack, but gets only ciphertext: the node checks the greeting before it gives us a key.

use tunic_sockets_core::channel::Urgency;
use tunic_sockets_core::join::{Greeting, ReadClock, Request, ToStack};
use tunic_sockets_core::message::NO_SOCKET;
use tunic_sockets_core::sealed::Sealed;
use tunic_sockets_core::{Command, Errno};

use crate::carrier::{Carrier, StackEnclave};
use crate::layer::{self, Guard, sound, stop};
use crate::{bell, descriptors, wait};

/// Whether the program is in a tunnel.
pub fn has_joined() -> bool {
    layer::lock().is_some_and(|mut layer| layer.carrier().is_some())
}

fn lock() -> Guard {
    layer::lock().unwrap_or_else(|| stop("its socket helper is missing. Start with `tunic run`."))
}

/// # Safety
/// The request's pointer must be to as many bytes as it says.
pub unsafe fn obey(request: &mut Request) -> Result<(), Errno> {
    match *request {
        Request::Greet(ref mut greeting) => greet(greeting),
        Request::Join { link_key, setup, len, clock } => {
            // SAFETY: the caller vouches for it.
            join(link_key, unsafe { std::slice::from_raw_parts(setup, len) }, clock);
        }
        Request::Count(ref mut totals) => {
            **totals = layer::with(|it| Ok(it.carrier().ok_or(libc::ENOTCONN)?.totals()))?;
        }
    }
    Ok(())
}

fn greet(greeting: &mut Greeting) {
    let mut layer = lock();
    // The manifest fixes the variable's value.
    let missing = || stop("its TCP/IP stack is missing. Start with `tunic run`.");
    layer.greeted = bell::attach("TUNIC_STACK", "TCP/IP stack", greeting).or_else(missing);
}

fn join(link_key: &[u8; 16], setup: &[u8], clock: ReadClock) {
    let Some((channel, bell)) = lock().greeted.take() else { stop("no stack was greeted") };
    let mut link = sound(Sealed::new(channel, link_key, false));
    sound(link.send(&ToStack::Join, setup, Urgency::High));
    let (last_beat, totals) = Default::default();
    carry_by(Box::new(StackEnclave { link, bell, clock, last_beat, totals }));
}

/// Puts the program's sockets behind `carrier`, and returns once that has answered a question.
pub fn carry_by(carrier: Box<dyn Carrier>) {
    let (mut layer, bells) = (lock(), [-1, carrier.bell()]);
    if descriptors::epolls().any(|epoll| wait::listen_for(epoll, bells).is_err()) {
        stop("its epoll instances take no more descriptors");
    }
    if !layer.sockets.join(carrier) {
        stop("it must join its tunnel once, and before it opens a socket");
    }
    layer.ask(NO_SOCKET, Command::Interfaces).ok();
    layer.sockets.take_interfaces();
}
