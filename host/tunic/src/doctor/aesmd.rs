//! The first request that Gramine puts to Intel's quoting service as an enclave starts.
//!
//! Each message is a protocol buffer after its length in four bytes.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub const SOCKET: &str = "/var/run/aesmd/aesm.socket";

/// aesmd tries a dead PCCS several times before it answers.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RESPONSE_LEN: u32 = 1 << 16;

/// Field 15 of a request and of a response, with a length: InitQuoteEx.
const INIT_QUOTE_EX: u8 = (15 << 3) | 2;

/// MRSIGNER of Intel's quoting enclave.
const QUOTING_ENCLAVE: [u8; 32] = [
    0x8c, 0x4f, 0x57, 0x75, 0xd7, 0x96, 0x50, 0x3e, 0x96, 0x13, 0x7f, 0x77, 0xc6, 0x8a, 0x82, 0x9a,
    0x00, 0x56, 0xac, 0x8d, 0xed, 0x70, 0x14, 0x0b, 0x08, 0x1b, 0x09, 0x44, 0x90, 0xc5, 0x7b, 0xff,
];

pub enum Answer {
    Ready,
    /// The PCCS has no certificate for this platform.
    UnknownPlatform,
    /// Another `aesm_error_t`.
    Error(u64),
    Unreachable(io::Error),
    /// It took the connection, but gave no answer that we can read.
    Unintelligible(io::Error),
}

pub fn connect() -> io::Result<UnixStream> {
    UnixStream::connect(SOCKET)
}

pub fn answers() -> bool {
    connect().is_ok()
}

/// Asks for the attestation key. To certify it, aesmd needs the driver, its own enclaves, and
/// this platform's certificate from the PCCS.
pub fn init_quote() -> Answer {
    const NO_PLATFORM_CERT_DATA: u64 = 44;
    match connect().map(exchange) {
        Ok(Ok(0)) => Answer::Ready,
        Ok(Ok(NO_PLATFORM_CERT_DATA)) => Answer::UnknownPlatform,
        Ok(Ok(code)) => Answer::Error(code),
        Ok(Err(error)) => Answer::Unintelligible(error),
        Err(error) => Answer::Unreachable(error),
    }
}

fn exchange(mut stream: UnixStream) -> io::Result<u64> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let request = request();
    stream.write_all(&[&(request.len() as u32).to_le_bytes(), &request[..]].concat())?;
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut response = Vec::new();
    stream.take(u32::from_le_bytes(len).min(MAX_RESPONSE_LEN).into()).read_to_end(&mut response)?;
    error_code(&response).ok_or(ErrorKind::InvalidData.into())
}

fn request() -> Vec<u8> {
    // An sgx_att_key_id_t: the quoting enclave's signer and product, and ECDSA on P-256.
    let mut key_id = [0; 256];
    key_id[4] = QUOTING_ENCLAVE.len() as u8;
    key_id[6..38].copy_from_slice(&QUOTING_ENCLAVE);
    key_id[54] = 1;
    key_id[154] = 2;
    // Fields 3 and 4 ask for the public key's id, in 32 bytes.
    let fields = [&nested((1 << 3) | 2, &key_id)[..], &[3 << 3, 1, 4 << 3, 32]].concat();
    nested(INIT_QUOTE_EX, &fields)
}

/// A field of 128 to 16,383 bytes, whose length takes two.
fn nested(tag: u8, content: &[u8]) -> Vec<u8> {
    [&[tag, content.len() as u8 | 0x80, (content.len() >> 7) as u8], content].concat()
}

/// The code is the response's first field.
fn error_code(response: &[u8]) -> Option<u64> {
    let (_, fields) = varint(response.strip_prefix(&[INIT_QUOTE_EX])?)?;
    Some(varint(fields.strip_prefix(&[1 << 3])?)?.0)
}

fn varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().take(9).position(|byte| *byte < 0x80)? + 1);
    Some((digits.iter().rfold(0, |sum, digit| (sum << 7) | u64::from(digit & 0x7f)), rest))
}
