//! The lanes' sockets. The enclave calls `tunic run`, which passes each connection to a server's
//! worker. So the enclave listens nowhere, and the host decides who may use the key.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::thread;

use tunic_node::Severity;
use tunic_tls::wire::{MAX_REQUEST_LEN, Reply};
use tunic_tls::{Caller, Keeper, Lane};
use tunic_tls_settings::Door;

/// The manifest has a thread for each.
const MAX_LANES: usize = 500;
const STACK_LEN: usize = 512 << 10;
/// The library sends 64 KB of data at a time, so one read takes a whole request.
const BUFFER_LEN: usize = 72 << 10;

#[derive(Debug)]
struct Socket(TcpStream);

impl Socket {
    fn send(&self, reply: &Reply) -> io::Result<()> {
        let head = reply.head();
        let mut parts =
            [&head, &reply.note, &reply.plaintext, &reply.records].map(|it| IoSlice::new(it));
        let mut parts = &mut parts[..];
        while !parts.is_empty() {
            match (&self.0).write_vectored(parts)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                sent => IoSlice::advance_slices(&mut parts, sent),
            }
        }
        Ok(())
    }
}

impl Caller for Socket {
    fn ask(&self, question: &Reply) -> Option<u8> {
        let mut answer = [0];
        self.send(question).and_then(|()| (&self.0).read_exact(&mut answer)).ok()?;
        Some(answer[0])
    }
}

/// Keeps one spare connection waiting at the door, until that is gone.
pub fn admit(door: Door, keeper: &Arc<Keeper>) -> io::Error {
    let census = Arc::new(());
    loop {
        let stream = match TcpStream::connect((Ipv4Addr::LOCALHOST, door.port)) {
            Ok(stream) => stream,
            Err(error) => return error,
        };
        // A crowded door may drop us.
        let Ok(socket) = wait_for_caller(stream, door) else { continue };
        let (keeper, counted) = (keeper.clone(), census.clone());
        let serve = move || (serve(Arc::new(socket), keeper), counted).0.ok();
        let has_room = Arc::strong_count(&census) <= MAX_LANES + 1;
        if !has_room || thread::Builder::new().stack_size(STACK_LEN).spawn(serve).is_err() {
            let fix = "run fewer processes, or give the sites several nodes";
            crate::log(Severity::Warn, &format!("There is no lane for another worker; {fix}."));
        }
    }
}

fn wait_for_caller(mut stream: TcpStream, door: Door) -> io::Result<Socket> {
    stream.set_nodelay(true)?;
    stream.write_all(&door.password.0)?;
    stream.read_exact(&mut [0]).map(|()| Socket(stream))
}

fn serve(socket: Arc<Socket>, keeper: Arc<Keeper>) -> io::Result<()> {
    let mut lane = Lane::new(keeper, socket.clone());
    let mut reader = BufReader::with_capacity(BUFFER_LEN, &socket.0);
    let (mut len, mut request) = ([0; 4], Vec::new());
    loop {
        reader.read_exact(&mut len)?;
        let len = u32::from_be_bytes(len) as usize;
        if len > MAX_REQUEST_LEN {
            return Err(ErrorKind::InvalidData.into());
        }
        request.resize(request.len().max(len), 0);
        reader.read_exact(&mut request[..len])?;
        lane.answer(&request[..len]).map_or(Ok(()), |reply| socket.send(reply))?;
    }
}
