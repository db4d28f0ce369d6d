//! Carries one client's Roughtime questions, which must not wait for DNS or the network.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

/// A name may have addresses that lead nowhere, so each has this long.
const TIMEOUT: Duration = Duration::from_millis(2500);
const MOST_ADDRESSES: usize = 2;
/// Of all clients together. A question that is forgotten still runs to its end.
const MOST_QUESTIONS: usize = 512;

/// Each question under way holds a reference.
static UNDER_WAY: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

#[derive(Default)]
pub struct TimeRelay {
    question: Option<JoinHandle<Result<Vec<u8>>>>,
}

impl TimeRelay {
    /// Sends `packet`, and forgets any earlier question.
    pub fn ask(&mut self, address: &str, packet: &[u8]) -> Result<()> {
        ensure!(packet.starts_with(b"ROUGHTIM"), "only Roughtime is carried");
        let (address, packet) = (address.to_string(), packet.to_vec());
        let place = UNDER_WAY.clone();
        ensure!(Arc::strong_count(&place) <= MOST_QUESTIONS, "too many questions are under way");
        let ask = move || {
            let _place = place;
            ask(&address, &packet).with_context(|| format!("no time from {address}"))
        };
        self.question = Some(thread::Builder::new().spawn(ask)?);
        Ok(())
    }

    /// The answer, once; empty while there is none.
    pub fn collect(&mut self) -> Result<Vec<u8>> {
        match self.question.take_if(|question| question.is_finished()) {
            Some(question) => question.join().map_err(|_| anyhow!("the question was lost"))?,
            None => Ok(Vec::new()),
        }
    }
}

fn ask(address: &str, packet: &[u8]) -> Result<Vec<u8>> {
    let mut last = anyhow!("it has no address");
    for server in address.to_socket_addrs()?.take(MOST_ADDRESSES) {
        match exchange(server, packet) {
            Ok(answer) => return Ok(answer),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                last = anyhow!("it does not answer; check its key in the policy, and the firewall")
            }
            Err(error) => last = error.into(),
        }
    }
    Err(last)
}

fn exchange(server: SocketAddr, packet: &[u8]) -> io::Result<Vec<u8>> {
    let socket = match server {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.send(packet)?;
    // A server never answers with more than it was sent.
    let mut answer = vec![0; packet.len()];
    let len = socket.recv(&mut answer)?;
    answer.truncate(len);
    Ok(answer)
}
