//! The sockets on which the stack is woken. A hostile host can ring them at will, which costs a
//! look at the rings; what it sends is thrown away.

use std::ffi::c_int;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, RawFd};

use tunic_sockets_core::join::Greeting;
use tunic_sockets_core::sealed::RawChannel;

/// The connection on which the stack and its program wake each other. It ends when either dies.
pub struct Bell(TcpStream);

impl Bell {
    /// Tells the host that a program can attach, and takes the caller whose port stands in the
    /// shared memory, which no other user can write.
    pub fn await_program(channel: &RawChannel) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        channel.introduce(listener.local_addr()?.port());
        writeln!(io::stdout(), "ready")?;
        loop {
            let (stream, caller) = listener.accept()?;
            let program = channel.peer_port().map(|port| (Ipv4Addr::LOCALHOST, port).into());
            if program == Some::<SocketAddr>(caller) {
                stream.set_nodelay(true)?;
                return Ok(Self(stream));
            }
        }
    }

    /// Takes the program's greeting, and sends what `answer` leaves in its place. From then on the
    /// connection carries only rings.
    pub fn converse<T>(&self, answer: impl FnOnce(&mut Greeting) -> T) -> io::Result<T> {
        let mut greeting = [0; _];
        (&self.0).read_exact(&mut greeting)?;
        let outcome = answer(&mut greeting);
        (&self.0).write_all(&greeting)?;
        self.0.set_nonblocking(true)?;
        Ok(outcome)
    }

    /// A failure needs no handling: a program that is gone shows in [`Self::silence`].
    pub fn ring(&self) {
        (&self.0).write_all(&[0]).ok();
    }

    /// Takes the rings that have come. `false` if the program is gone.
    pub fn silence(&self) -> bool {
        match (&self.0).read(&mut [0; 64]) {
            Ok(len) => len > 0,
            Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
        }
    }
}

/// The port to which the forwarder sends a datagram. It outlives any one forwarder.
pub struct PacketBell {
    /// It never blocks.
    pub socket: UdpSocket,
    /// On 127.0.0.1.
    pub port: u16,
}

impl PacketBell {
    /// Takes a free port.
    pub fn open() -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_nonblocking(true)?;
        Ok(Self { port: socket.local_addr()?.port(), socket })
    }

    /// Takes a ring that has come.
    pub fn silence(&self) {
        self.socket.recv(&mut [0; 64]).ok();
    }
}

/// Sleeps for at most `timeout` milliseconds, and says which of the two have rung.
pub fn wait(
    program: Option<&Bell>,
    forwarder: Option<&PacketBell>,
    timeout: c_int,
) -> io::Result<[bool; 2]> {
    let bells = [program.map(|it| it.0.as_raw_fd()), forwarder.map(|it| it.socket.as_raw_fd())];
    let entry =
        |fd: Option<RawFd>| libc::pollfd { fd: fd.unwrap_or(-1), events: libc::POLLIN, revents: 0 };
    let mut entries = bells.map(entry);
    // SAFETY: there are this many entries.
    if unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, timeout) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(entries.map(|entry| entry.revents != 0))
}
