//! The C module's functions, made safe.
//!
//! They share mTCP's globals, so only the one [`Engine`] calls them. They trust a socket's number
//! to be open and of the right kind, so each kind has a type that cannot be copied, and closing
//! consumes it.

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use siphasher::sip::SipHasher13;
use tunic_sockets_core::Errno;
use tunic_sockets_core::message::Figures;

use crate::screen::Screened;

/// mTCP's number for a socket. It is used again after the socket is closed.
pub type Handle = c_int;

/// A listening socket.
pub struct Listener(Handle);

/// A socket that is connecting or has been connected.
pub struct Stream(Handle);

impl Listener {
    pub fn handle(&self) -> Handle {
        self.0
    }
}

impl Stream {
    pub fn handle(&self) -> Handle {
        self.0
    }
}

#[repr(C)]
struct Settings {
    key: [u8; 16],
    hash: unsafe extern "C" fn(&[u8; 16], *const u8, usize) -> u64,
    address: [u8; 4],
    mtu: u16,
}

#[repr(C, align(4))]
#[derive(Default)]
struct Peer {
    address: [u8; 4],
    port: [u8; 2],
}

/// `status_t` in `c/sockets.c`.
#[repr(C)]
pub struct Status {
    pub has_stood: bool,
    pub has_ended: bool,
    pub error: Errno,
    pub unread: u32,
    cwnd: u32,
    unacked: u32,
    mss: u32,
    notsent: u32,
}

impl Status {
    pub fn figures(&self) -> Figures {
        Figures { cwnd: self.cwnd, unacked: self.unacked, mss: self.mss, notsent: self.notsent }
    }
}

/// `totals_t` in `c/module.h`.
#[repr(C)]
pub struct Totals {
    pub connections: u64,
    pub buffer_bytes: u64,
    pub dropped_packets: u64,
    pub retransmissions: u64,
}

// What is marked safe is so under the rules at the head of this file, which it does not leave.
unsafe extern "C" {
    safe fn tunic_mtcp_start(settings: &Settings, now: u32) -> bool;
    safe fn tunic_mtcp_stop();
    safe fn tunic_mtcp_advance(now: u32);
    safe fn tunic_mtcp_timeout() -> u32;
    safe fn tunic_mtcp_totals() -> Totals;
    fn tunic_mtcp_input(packet: *const u8, len: usize);
    safe fn tunic_mtcp_has_input() -> bool;
    safe fn tunic_mtcp_digest();
    fn tunic_mtcp_output(packet: *mut u8) -> usize;
    safe fn tunic_mtcp_has_changes() -> bool;
    safe fn tunic_mtcp_changed() -> Handle;
    safe fn tunic_mtcp_listen(port: u16, backlog: c_int) -> Handle;
    safe fn tunic_mtcp_accept(listener: Handle, peer: &mut Peer) -> Handle;
    safe fn tunic_mtcp_close_listener(listener: Handle);
    safe fn tunic_mtcp_connect(own_port: u16, peer: Peer) -> Handle;
    safe fn tunic_mtcp_status(stream: Handle) -> Status;
    fn tunic_mtcp_read(stream: Handle, bytes: *mut u8, len: usize) -> usize;
    fn tunic_mtcp_write(stream: Handle, bytes: *const u8, len: usize) -> usize;
    safe fn tunic_mtcp_close(stream: Handle);
    safe fn tunic_mtcp_abort(stream: Handle);
}

unsafe extern "C" fn keyed_hash(key: &[u8; 16], bytes: *const u8, len: usize) -> u64 {
    // SAFETY: c/flows.c passes an array and its size.
    SipHasher13::new_with_key(key).hash(unsafe { std::slice::from_raw_parts(bytes, len) })
}

fn checked(handle: Handle) -> Result<Handle, Errno> {
    if handle < 0 { Err(-handle) } else { Ok(handle) }
}

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// The right to call mTCP. All its sockets must be closed before it is dropped.
pub struct Engine {
    mtu: u16,
    /// mTCP's time when ours is zero. Peers see that time, and it should not tell the uptime.
    epoch: u32,
}

impl Engine {
    pub fn new(
        address: Ipv4Addr,
        mtu: u16,
        key: [u8; 16],
        epoch: u32,
    ) -> Result<Self, &'static str> {
        if IS_TAKEN.swap(true, Ordering::Acquire) {
            return Err("mTCP is running already, and a process can have only one");
        }
        let settings = Settings { key, hash: keyed_hash, address: address.octets(), mtu };
        if !tunic_mtcp_start(&settings, epoch) {
            return Err("mTCP has too little memory to start: give the enclave more");
        }
        Ok(Self { mtu, epoch })
    }

    pub fn advance(&mut self, now: Duration) {
        tunic_mtcp_advance(self.epoch.wrapping_add(now.as_millis() as u32));
    }

    /// The time from the last whole millisecond until a timer is due.
    pub fn timeout(&self) -> Option<Duration> {
        let millis = tunic_mtcp_timeout();
        (millis != u32::MAX).then(|| Duration::from_millis(millis.into()))
    }

    pub fn totals(&self) -> Totals {
        tunic_mtcp_totals()
    }

    pub fn input(&mut self, packet: Screened) {
        // SAFETY: it copies from the slice, whose headers' lengths the screen has checked.
        unsafe { tunic_mtcp_input(packet.bytes().as_ptr(), packet.bytes().len()) };
    }

    pub fn output(&mut self, packet: &mut [u8]) -> Option<usize> {
        let packet = packet.get_mut(..self.mtu.into())?;
        // SAFETY: it writes at most the MTU.
        Some(unsafe { tunic_mtcp_output(packet.as_mut_ptr()) }).filter(|len| *len > 0)
    }

    /// Whether [`Self::changed`] may name a socket.
    pub fn has_changes(&self) -> bool {
        tunic_mtcp_has_input() || tunic_mtcp_has_changes()
    }

    /// The next socket that packets or timers may have changed.
    pub fn changed(&mut self) -> Option<Handle> {
        tunic_mtcp_digest();
        checked(tunic_mtcp_changed()).ok()
    }

    pub fn listen(&mut self, port: u16, backlog: i32) -> Result<Listener, Errno> {
        checked(tunic_mtcp_listen(port.to_be(), backlog)).map(Listener)
    }

    pub fn accept(&mut self, listener: &Listener) -> Option<(Stream, SocketAddrV4)> {
        let mut peer = Peer::default();
        let stream = Stream(checked(tunic_mtcp_accept(listener.0, &mut peer)).ok()?);
        Some((stream, SocketAddrV4::new(peer.address.into(), u16::from_be_bytes(peer.port))))
    }

    pub fn close_listener(&mut self, listener: Listener) {
        tunic_mtcp_close_listener(listener.0);
    }

    /// `own_port` must not be 0.
    pub fn connect(&mut self, own_port: u16, to: SocketAddrV4) -> Result<Stream, Errno> {
        let peer = Peer { address: to.ip().octets(), port: to.port().to_be_bytes() };
        checked(tunic_mtcp_connect(own_port.to_be(), peer)).map(Stream)
    }

    pub fn status(&self, stream: &Stream) -> Status {
        tunic_mtcp_status(stream.0)
    }

    /// Replaces the content of `bytes` with up to `len` that have arrived.
    pub fn read(&mut self, stream: &Stream, bytes: &mut Vec<u8>, len: usize) {
        bytes.clear();
        bytes.reserve(len);
        // SAFETY: it fills as many bytes as it returns, and at most the `len` that are reserved.
        unsafe {
            let count = tunic_mtcp_read(stream.0, bytes.as_mut_ptr(), len);
            bytes.set_len(count);
        }
    }

    /// Returns how many of `bytes` the send buffer has taken.
    pub fn write(&mut self, stream: &Stream, bytes: &[u8]) -> usize {
        // SAFETY: it copies from the slice.
        unsafe { tunic_mtcp_write(stream.0, bytes.as_ptr(), bytes.len()) }
    }

    pub fn close(&mut self, stream: Stream) {
        tunic_mtcp_close(stream.0);
    }

    pub fn abort(&mut self, stream: Stream) {
        tunic_mtcp_abort(stream.0);
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        tunic_mtcp_stop();
        IS_TAKEN.store(false, Ordering::Release);
    }
}
