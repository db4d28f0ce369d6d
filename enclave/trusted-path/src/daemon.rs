//! The connection to `tunic smm daemon`: TCP on 127.0.0.1, which is all that Gramine offers.
//!
//! A client sends the cookie, then calls. Calls and answers each follow a 16-bit length, and an
//! answer starts with [`DONE`] or [`FAILED`].

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tunic_attest::Hex;
use tunic_attest::text::printable;
use tunic_dlsym::host_clock;

use crate::{Call, Host, PathFault};

/// The rest is the answer.
pub const DONE: u8 = 0;
/// The rest is the cause, as text.
pub const FAILED: u8 = 1;

const PAUSE: Duration = Duration::from_millis(50);

/// Where a daemon listens. The cookie keeps out the host's other users; the enclave gains nothing
/// by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// On 127.0.0.1.
    pub port: u16,
    /// The first bytes of every connection.
    pub cookie: Hex<32>,
}

/// A daemon. After a failure, the next call connects anew.
pub struct Daemon {
    endpoint: Endpoint,
    connection: Option<(BufReader<TcpStream>, Duration)>,
}

impl Daemon {
    /// Connects at the first call.
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, connection: None }
    }

    fn exchange(&mut self, call: &[u8], patience: Duration) -> io::Result<Vec<u8>> {
        let (mut stream, timeout) = match self.connection.take() {
            Some(connection) => connection,
            None => (BufReader::new(connect(&self.endpoint)?), Duration::ZERO),
        };
        if timeout != patience {
            stream.get_ref().set_read_timeout(Some(patience))?;
        }
        send(stream.get_mut(), call)?;
        let answer = receive(&mut stream)?;
        self.connection = Some((stream, patience));
        Ok(answer)
    }
}

impl Host for Daemon {
    fn call(&mut self, call: Call, body: &[u8], patience: Duration) -> Result<Vec<u8>, PathFault> {
        let answer = self.exchange(&[&[call as u8], body].concat(), patience).map_err(|error| {
            PathFault::Daemon(format!(
                "`tunic smm daemon` does not answer ({error}); is it running?"
            ))
        })?;
        match answer.split_first() {
            Some((&DONE, answer)) => Ok(answer.to_vec()),
            Some((&FAILED, cause)) => {
                let cause = printable(&String::from_utf8_lossy(cause), 300);
                Err(PathFault::Daemon(format!("`tunic smm daemon` says: {cause}")))
            }
            _ => Err(PathFault::Malformed("the daemon's answer")),
        }
    }

    fn counter(&self) -> u64 {
        host_clock::read(libc::CLOCK_MONOTONIC)
    }

    fn pause(&mut self) {
        std::thread::sleep(PAUSE);
    }
}

/// Writes a call or an answer.
pub fn send(stream: &mut impl Write, message: &[u8]) -> io::Result<()> {
    let len = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&len.to_be_bytes(), message].concat())
}

/// Reads one.
pub fn receive(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut len = [0; 2];
    stream.read_exact(&mut len)?;
    let mut message = vec![0; u16::from_be_bytes(len).into()];
    stream.read_exact(&mut message)?;
    Ok(message)
}

/// The socket layer reads the clock while it holds its lock, so the clock cannot use one of its
/// sockets. It leaves alone one that comes straight from the system call.
fn connect(endpoint: &Endpoint) -> io::Result<TcpStream> {
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: endpoint.port.to_be(),
        sin_addr: libc::in_addr { s_addr: Ipv4Addr::LOCALHOST.to_bits().to_be() },
        sin_zero: [0; 8],
    };
    let checked = |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
    // SAFETY: the descriptor is new, so nothing else owns it, and the address has that size.
    let mut stream = unsafe {
        let fd = libc::syscall(libc::SYS_socket, libc::AF_INET, kind, 0) as libc::c_int;
        let socket = OwnedFd::from_raw_fd(checked(fd)?);
        checked(libc::connect(fd, (&raw const address).cast(), size_of_val(&address) as _))?;
        TcpStream::from(socket)
    };
    stream.set_nodelay(true)?;
    stream.write_all(&endpoint.cookie.0)?;
    Ok(stream)
}
