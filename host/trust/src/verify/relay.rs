//! `verify --relay`: asks a live relay for its evidence.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use openssl::sha::sha256;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslVerifyMode, SslVersion};
use tunic_attest::{Attested, Check, ExpectKeys, Hex, Refusal};

use super::{Question, RELAY_ROLES};
use crate::tor::link;

/// Checks the relay at `address`. The outer error means that no TLS server was reached.
pub fn check(
    question: &Question,
    address: &str,
    timeout: Duration,
) -> Result<Result<Attested, Refusal>> {
    let stream = connect(address, timeout).with_context(|| {
        format!("cannot connect to {address}; give a relay's ORPort as HOST:PORT")
    })?;
    let mut context = SslContext::builder(SslMethod::tls_client())?;
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    // tor's certificate is self-made. The CERTS cell vouches for it.
    context.set_verify(SslVerifyMode::NONE);
    let mut tls = Ssl::new(&context.build())?
        .connect(Bounded { stream, deadline: Instant::now() + timeout })
        .map_err(|error| anyhow!("no TLS session with {address}; is it an ORPort? ({error})"))?;
    let certificate = tls.ssl().peer_certificate().context("the relay showed no certificate")?;
    let tls_digest = Hex(sha256(&certificate.to_der()?));

    let answer = link::ask(&mut tls, tls_digest, question.clamped_time());
    Ok(answer.and_then(|link::Answer { ed25519_identity, signing_key, evidence }| {
        // The enclave that holds the Ed25519 keys vouches for its own RSA identity.
        let claimed = evidence.dangerously_unverified_claims().relay.map(|keys| keys.rsa_identity);
        let rsa_identity = (question.fingerprint.or(claimed))
            .ok_or_else(|| Refusal::new(Check::Keys, "the evidence names no relay keys"))?;
        let keys = ExpectKeys::Link { rsa_identity, ed25519_identity, signing_key };
        question.judge(&evidence, RELAY_ROLES, keys)
    }))
}

fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for candidate in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
    }
    outcome
}

/// A socket with one deadline for everything, so that a trickle of bytes cannot hold us.
#[derive(Debug)]
struct Bounded {
    stream: TcpStream,
    deadline: Instant,
}

impl Bounded {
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
