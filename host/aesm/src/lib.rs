//! A client of aesmd, Intel's service that turns an enclave's report into a quote.

pub mod message;

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use message::{GetQuoteEx, InitQuoteEx, Request, Response};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// Where Intel's aesmd listens.
pub const SOCKET: &str = "/var/run/aesmd/aesm.socket";

/// MRSIGNER of Intel's quoting enclave.
const QUOTING_ENCLAVE: [u8; 32] = [
    0x8c, 0x4f, 0x57, 0x75, 0xd7, 0x96, 0x50, 0x3e, 0x96, 0x13, 0x7f, 0x77, 0xc6, 0x8a, 0x82, 0x9a,
    0x00, 0x56, 0xac, 0x8d, 0xed, 0x70, 0x14, 0x0b, 0x08, 0x1b, 0x09, 0x44, 0x90, 0xc5, 0x7b, 0xff,
];

/// A real quote takes about 4,700 bytes.
const QUOTE_BUFFER_LEN: u32 = 8192;

/// aesmd has no better number for either.
const UNEXPECTED: &str = ", as when the PCCS is down or this platform is not registered with it";

/// Why aesmd did not deliver.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nobody takes the connection.
    #[error("aesmd takes no connection ({0})")]
    Unreachable(io::Error),
    /// It takes the request, and then says nothing.
    #[error("aesmd gave no answer in {} seconds", .0.as_secs())]
    Silent(Duration),
    /// It gives no answer that we can read.
    #[error("aesmd gave no usable answer ({0})")]
    Unintelligible(io::Error),
    /// AESM_NO_PLATFORM_CERT_DATA.
    #[error("the PCCS has no certificate for this platform, which may not be registered")]
    UnknownPlatform,
    /// Another `aesm_error_t`.
    #[error("aesmd failed with its error {0}{hint}", hint = if *.0 == 1 { UNEXPECTED } else { "" })]
    Failed(u32),
}

/// Connects to a socket: a path, or @ and an abstract name. It fails at once where a frozen aesmd
/// has let its queue fill up.
pub fn connect(socket: &str) -> io::Result<UnixStream> {
    let address = match socket.strip_prefix('@') {
        Some(name) => SocketAddrUnix::new_abstract_name(name.as_bytes()),
        None => SocketAddrUnix::new(socket),
    }?;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let stream = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&stream, &address)?;
    let stream = UnixStream::from(stream);
    stream.set_nonblocking(false).map(|()| stream)
}

/// The aesmd at a socket.
pub struct Aesmd<'a> {
    /// As [`connect`] takes it.
    pub socket: &'a str,
    /// How long it may take over one request.
    pub timeout: Duration,
}

impl Aesmd<'_> {
    /// Has the attestation key certified, and returns the TARGETINFO of the quoting enclave. For
    /// that, aesmd needs the driver, its own enclaves, and the platform's certificate from the PCCS.
    pub fn target_info(&self) -> Result<Vec<u8>, Error> {
        let request = InitQuoteEx { att_key_id: key_id(), b_pub_key_id: true, buf_size: 32 };
        self.ask(&Request { init_quote_ex: Some(request), get_quote_ex: None })
    }

    /// The quote of a REPORT that was made for the quoting enclave.
    pub fn quote(&self, report: &[u8]) -> Result<Vec<u8>, Error> {
        /// The header and the report's body, and then the length of all that follows.
        const SIGNED_LEN: usize = 432;
        let request =
            GetQuoteEx { report: report.into(), att_key_id: key_id(), buf_size: QUOTE_BUFFER_LEN };
        let padded = self.ask(&Request { init_quote_ex: None, get_quote_ex: Some(request) })?;
        let rest = padded.get(SIGNED_LEN..).and_then(<[u8]>::first_chunk);
        let quote =
            rest.and_then(|it| padded.get(..SIGNED_LEN + 4 + u32::from_le_bytes(*it) as usize));
        quote.map(Vec::from).ok_or(Error::Unintelligible(ErrorKind::UnexpectedEof.into()))
    }

    fn ask(&self, request: &Request) -> Result<Vec<u8>, Error> {
        const NO_PLATFORM_CERT_DATA: u32 = 44;
        let mut stream = connect(self.socket).map_err(Error::Unreachable)?;
        let mut exchange = || {
            stream.set_read_timeout(Some(self.timeout))?;
            message::write(&mut stream, request)?;
            let Response { init_quote_ex, get_quote_ex } = message::read(&mut stream)?;
            init_quote_ex.or(get_quote_ex).ok_or(io::Error::from(ErrorKind::InvalidData))
        };
        let answer = exchange().map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Error::Silent(self.timeout),
            _ => Error::Unintelligible(error),
        })?;
        match answer.error_code {
            0 => Ok(answer.content.unwrap_or_default()),
            NO_PLATFORM_CERT_DATA => Err(Error::UnknownPlatform),
            code => Err(Error::Failed(code)),
        }
    }
}

/// An `sgx_att_key_id_t`: the quoting enclave's signer and product, and ECDSA on P-256.
fn key_id() -> Vec<u8> {
    let mut id = vec![0; 256];
    id[4] = QUOTING_ENCLAVE.len() as u8;
    id[6..38].copy_from_slice(&QUOTING_ENCLAVE);
    id[54] = 1;
    id[154] = 2;
    id
}

#[cfg(test)]
mod tests;
