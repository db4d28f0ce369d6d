//! The web server behind the network's exits and its onion service.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;

use anyhow::{Context, Result};
use tunic_attest::crypto::random;
use tunic_common::files;

const LINES: usize = 40;
const MAX_REQUEST_LEN: u64 = 16 << 10;

/// Writes a text that spans several cells, and that no other network has.
pub fn write_file(path: &Path) -> Result<()> {
    let lines = [(); LINES].map(|()| hex::encode(random::<32>()));
    files::write(path, format!("{}\nThis came through a private Tor network.\n", lines.join("\n")))
}

/// Answers every request on loopback's `port` with `file`.
pub fn serve(port: u16, file: &Path) -> Result<()> {
    let listener = TcpListener::bind(("127.0.0.1", port)).context("cannot listen")?;
    thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            scope.spawn(move || answer(&stream, file));
        }
    });
    Ok(())
}

fn answer(mut stream: &TcpStream, file: &Path) -> std::io::Result<()> {
    let mut request = BufReader::new(stream.take(MAX_REQUEST_LEN)).lines().map_while(Result::ok);
    if request.any(|line| line.is_empty()) {
        let body = fs::read(file)?;
        write!(stream, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", body.len())?;
        stream.write_all(&body)?;
    }
    Ok(())
}
