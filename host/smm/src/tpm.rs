//! The three TPM 2.0 commands behind a quote, as Part 3 of its specification lays them out.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tunic_attest::Reader;
use tunic_trusted_path::boot::PCR_SELECTION;

const NO_SESSIONS: u16 = 0x8001;
const SESSIONS: u16 = 0x8002;
const HEADER_LEN: usize = 10;

const CREATE_PRIMARY: u32 = 0x131;
const QUOTE: u32 = 0x158;
const FLUSH_CONTEXT: u32 = 0x165;

/// TPM_RC_YIELDED, TPM_RC_TESTING and TPM_RC_RETRY.
const TRY_AGAIN: [u32; 3] = [0x908, 0x90a, 0x922];
const TRIES: usize = 50;

const ENDORSEMENT: [u8; 4] = [0x40, 0, 0, 0x0b];
const EMPTY_PASSWORD: [u8; 13] = [0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0];
const KEYS_OWN_SCHEME: [u8; 2] = [0, 0x10];

/// A TPMT_PUBLIC up to its point. A TPM derives the same key from it at every boot, so the key
/// needs no storage; to change a byte here is to change every machine's key.
const KEY_TEMPLATE: [u8; 20] = [
    0x00, 0x23, // ECC
    0x00, 0x0b, // named by SHA-256
    0x00, 0x05, 0x04, 0x72, // restricted to signing, born in this TPM and fixed to it
    0x00, 0x00, // no policy
    0x00, 0x10, // no symmetric cipher
    0x00, 0x18, 0x00, 0x0b, // ECDSA with SHA-256
    0x00, 0x03, // P-256
    0x00, 0x10, // no KDF
];

/// A TPM with the quoting key loaded.
pub struct QuotingKey {
    /// As an uncompressed point.
    pub public: [u8; 65],
    tpm: File,
    handle: [u8; 4],
}

impl QuotingKey {
    /// `path` is a TPM's device, or swtpm's socket.
    pub fn load(path: &Path) -> Result<Self> {
        let mut tpm =
            open(path).with_context(|| format!("cannot open the TPM {}", path.display()))?;
        let no_secret = counted(&[0; 4]);
        let template = counted(&[&KEY_TEMPLATE[..], &[0; 4]].concat());
        let no_creation_data = [0; 6];
        let parts = [&ENDORSEMENT[..], &EMPTY_PASSWORD, &no_secret, &template, &no_creation_data];
        let response = command(&mut tpm, SESSIONS, CREATE_PRIMARY, &parts).context(
            "cannot make the quoting key; the endorsement hierarchy must have no password",
        )?;
        let read = |mut reader: Reader| {
            let (handle, _len) = (reader.array()?, reader.take(4)?);
            let mut point = Reader(reader.counted()?.strip_prefix(&KEY_TEMPLATE)?);
            Some((handle, [&[4], &two_numbers(&mut point)?[..]].concat().try_into().ok()?))
        };
        let (handle, public) = read(Reader(&response)).context("the TPM's key is malformed")?;
        Ok(Self { public, tpm, handle })
    }

    /// A quote of PCR 2, and its signature.
    pub fn quote(&mut self, nonce: &[u8; 32]) -> Result<(Vec<u8>, [u8; 64])> {
        let nonce = counted(nonce);
        let parts = [&self.handle[..], &EMPTY_PASSWORD, &nonce, &KEYS_OWN_SCHEME, &PCR_SELECTION];
        let response = command(&mut self.tpm, SESSIONS, QUOTE, &parts).context("cannot quote")?;
        let read = |mut reader: Reader| {
            let (_len, quote, _scheme) = (reader.take(4)?, reader.counted()?, reader.take(4)?);
            Some((quote.to_vec(), two_numbers(&mut reader)?))
        };
        read(Reader(&response)).context("the TPM's quote is malformed")
    }
}

impl Drop for QuotingKey {
    fn drop(&mut self) {
        command(&mut self.tpm, NO_SESSIONS, FLUSH_CONTEXT, &[&self.handle]).ok();
    }
}

fn open(path: &Path) -> Result<File> {
    let kind = path.metadata()?.file_type();
    if kind.is_socket() {
        let socket = UnixStream::connect(path)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        return Ok(OwnedFd::from(socket).into());
    }
    ensure!(kind.is_char_device(), "it is neither a device nor a socket");
    Ok(File::options().read(true).write(true).open(path)?)
}

/// Returns the response after its header.
fn command(tpm: &mut File, tag: u16, code: u32, parts: &[&[u8]]) -> Result<Vec<u8>> {
    let body = parts.concat();
    let len = u32::try_from(HEADER_LEN + body.len())?.to_be_bytes();
    let request = [&tag.to_be_bytes()[..], &len, &code.to_be_bytes(), &body].concat();
    for _ in 0..TRIES {
        tpm.write_all(&request)?;
        // A device, and swtpm, give a whole response to one read.
        let mut response = [0; 4096];
        let len = tpm.read(&mut response)?;
        let mut reader = Reader(&response[..len]);
        let status = reader.take(6).and_then(|_| reader.array()).map(u32::from_be_bytes);
        match status.context("the TPM's response is cut short")? {
            0 => return Ok(reader.0.to_vec()),
            busy if TRY_AGAIN.contains(&busy) => std::thread::sleep(Duration::from_millis(100)),
            error => bail!("the TPM answers with error {error:#x}"),
        }
    }
    bail!("the TPM stays busy")
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// Two P-256 numbers, each with the leading zeros that a TPM may leave out.
fn two_numbers(reader: &mut Reader) -> Option<[u8; 64]> {
    let mut both = [0; 64];
    for half in both.chunks_mut(32) {
        let number = reader.counted()?;
        half[32usize.checked_sub(number.len())?..].copy_from_slice(number);
    }
    Some(both)
}
