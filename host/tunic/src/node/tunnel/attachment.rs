//! Keeps a node's packet memory attached to the forwarder, through the forwarder's restarts.

use std::fs::File;
use std::io::{BufRead, BufReader, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tunic_attest::text::printable;
use tunic_common::say;

use super::Settings;
use crate::process;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const MAX_LINE_LEN: usize = 1024;

/// How long a predecessor may take to give up the port.
const START_TIMEOUT: Duration = Duration::from_secs(2);

/// The connection to the forwarder, for as long as the attachment is wanted.
type Connection = Arc<Mutex<Option<UnixStream>>>;

/// Frees the node's port at the forwarder when it is dropped.
pub struct Attachment(Connection);

impl Attachment {
    /// Attaches `memory`, or fails. From then on a thread keeps it attached.
    pub fn keep(settings: Settings, memory: File) -> Result<Self> {
        let mut stream = process::retry(START_TIMEOUT, || attach(&settings, &memory))?;
        let connection = Arc::new(Mutex::new(Some(stream.get_ref().try_clone()?)));
        let attachment = Self(connection.clone());
        let watch = move || {
            loop {
                let cause = read_line(&mut stream).unwrap_or_else(|error| format!("{error:#}"));
                lock(&connection).as_ref()?.shutdown(Shutdown::Both).ok();
                say!("tunic: the node is cut off until the forwarder is back ({cause})");
                stream = attach_again(&settings, &memory, &connection)?;
                say!("tunic: attached to the forwarder again");
            }
        };
        thread::Builder::new().spawn::<_, Option<()>>(watch).context("cannot start a thread")?;
        Ok(attachment)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if let Some(stream) = lock(&self.0).take() {
            stream.shutdown(Shutdown::Both).ok();
        }
    }
}

fn lock(connection: &Connection) -> MutexGuard<'_, Option<UnixStream>> {
    connection.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` once the attachment is no longer wanted.
fn attach_again(
    settings: &Settings,
    memory: &File,
    connection: &Connection,
) -> Option<BufReader<UnixStream>> {
    let mut logged = String::new();
    loop {
        thread::sleep(RETRY_INTERVAL);
        lock(connection).as_ref()?;
        let attached = attach(settings, memory).and_then(|it| Ok((it.get_ref().try_clone()?, it)));
        match attached.map_err(|error| format!("{error:#}")) {
            Ok((copy, stream)) => {
                *lock(connection).as_mut()? = copy;
                return Some(stream);
            }
            Err(cause) if cause == logged => {}
            Err(cause) => {
                say!("tunic: {cause}");
                logged = cause;
            }
        }
    }
}

/// The attachment lasts as long as the stream.
fn attach(settings: &Settings, memory: &File) -> Result<BufReader<UnixStream>> {
    let Settings { socket, port, endpoint, .. } = settings;
    let stream = UnixStream::connect(socket).with_context(|| {
        format!("start `tunic-forwarder` and let this user open its socket {}", socket.display())
    })?;
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;

    let request = format!("attach 1 {port} {endpoint}\n");
    let descriptors = [memory.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(&stream, &[IoSlice::new(request.as_bytes())], &mut control, SendFlags::NOSIGNAL)
        .context("the forwarder takes no request")?;

    let mut stream = BufReader::new(stream);
    let answer = read_line(&mut stream).context("the forwarder does not answer")?;
    if !answer.starts_with("attached ") {
        bail!("the forwarder says: {answer}");
    }
    stream.get_ref().set_read_timeout(None)?;
    Ok(stream)
}

fn read_line(stream: &mut BufReader<UnixStream>) -> Result<String> {
    let mut line = String::new();
    if stream.take(MAX_LINE_LEN as u64).read_line(&mut line)? == 0 {
        bail!("it has hung up");
    }
    Ok(printable(line.trim_end(), MAX_LINE_LEN))
}
