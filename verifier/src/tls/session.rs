//! A TLS client that believes no certificate, on a socket that cannot hold us.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslVerifyMode, SslVersion};

/// A client for which a finished handshake means only that the server holds its certificate's key.
/// OpenSSL takes at most 100 KB of certificates.
pub fn client() -> Result<Ssl, ErrorStack> {
    let mut context = SslContext::builder(SslMethod::tls_client())?;
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_verify(SslVerifyMode::NONE);
    Ssl::new(&context.build())
}

/// Fails unless a server finishes a handshake at the first of `addresses` that connects.
pub fn probe(addresses: &[SocketAddr], timeout: Duration) -> anyhow::Result<()> {
    let stream = Bounded::connect(addresses.iter().copied(), timeout)?;
    let mut session = client()?.connect(stream).map_err(|error| anyhow!("{error}"))?;
    // To hang up on what the server still sends would put an error in its log.
    if session.shutdown().is_ok() {
        session.read_exact(&mut [0]).ok();
    }
    Ok(())
}

/// A socket with one deadline for everything, so that a trickle of bytes cannot hold us.
#[derive(Debug)]
pub struct Bounded {
    stream: TcpStream,
    deadline: Instant,
}

impl Bounded {
    /// Connects to the first address that answers within `timeout`, and allows as long again.
    pub fn connect(
        addresses: impl IntoIterator<Item = SocketAddr>,
        timeout: Duration,
    ) -> io::Result<Self> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in addresses {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        }
        Ok(Self { stream: outcome?, deadline: Instant::now() + timeout })
    }

    /// The address that answered.
    pub fn peer(&self) -> io::Result<SocketAddr> {
        self.stream.peer_addr()
    }

    fn attempt(
        &mut self,
        act: impl FnOnce(&mut TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let late = || io::Error::new(io::ErrorKind::TimedOut, "timed out");
        let left = self.deadline.checked_duration_since(Instant::now()).ok_or_else(late)?;
        self.stream.set_read_timeout(Some(left))?;
        self.stream.set_write_timeout(Some(left))?;
        act(&mut self.stream)
            .map_err(|error| if error.kind() == io::ErrorKind::WouldBlock { late() } else { error })
    }
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.attempt(|stream| stream.read(buffer))
    }
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
