//! `tunic smm daemon`: one thread for each client, each of which must know the cookie.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::ops::Range;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use subtle::ConstantTimeEq;
use tunic_attest::Hex;
use tunic_attest::crypto::random;
use tunic_trusted_path::daemon::{DONE, Endpoint, FAILED, receive, send};

use crate::machine::{Client, Devices, Machine};
use crate::{SIMULATED, endpoint};

/// Many times the module's 32 sessions. One more is turned away at once.
const MOST_CLIENTS: usize = 256;
/// Connections that have yet to send the cookie.
const MOST_UNPROVEN: usize = 64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Below 1024, and assigned to no service.
const PRIVILEGED_PORTS: Range<u16> = 920..980;

#[derive(clap::Args)]
#[command(after_help = "The daemon listens on 127.0.0.1, and writes its port and a cookie to the \
    file in TUNIC_SMM_ENDPOINT [default: /run/tunic-smm.json], which its group can read. Started \
    again, it keeps both, and running nodes go on.")]
pub struct Args {
    #[command(flatten)]
    devices: Devices,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let machine = self.devices.open()?;
        let path = endpoint::path();
        let (listener, endpoint) = listen(endpoint::read(&path).ok())?;
        endpoint::write(&path, &endpoint)?;
        self.devices.simulated_mailbox.and_then(|_| writeln!(io::stdout(), "{SIMULATED}.").ok());
        writeln!(
            io::stdout(),
            "Listening on 127.0.0.1:{}; the endpoint is in {}.",
            endpoint.port,
            path.display()
        )
        .ok();
        notify_ready().context("cannot tell systemd that the daemon is ready")?;
        serve(&listener, endpoint.cookie, &machine);
        Ok(())
    }
}

/// Tells systemd, where it waits for that, that the endpoint is there.
fn notify_ready() -> io::Result<()> {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    UnixDatagram::unbound()?.send_to(b"READY=1", socket).map(drop)
}

/// Listens as an `earlier` daemon did, if its port is free. Where it may, a new one takes a port
/// that no other user can hold during a restart, to which nodes would send the cookie.
pub fn listen(earlier: Option<Endpoint>) -> Result<(TcpListener, Endpoint)> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    if let Some(again) = earlier.and_then(|earlier| Some((bind(earlier.port).ok()?, earlier))) {
        return Ok(again);
    }
    let listener =
        PRIVILEGED_PORTS.rev().find_map(|port| bind(port).ok()).map_or_else(|| bind(0), Ok);
    let listener = listener.context("cannot listen on 127.0.0.1; is the loopback interface up?")?;
    let (port, cookie) = (listener.local_addr()?.port(), Hex(random()));
    Ok((listener, Endpoint { port, cookie }))
}

/// Strangers take no client's place, and a client takes theirs: each newcomer beyond
/// [`MOST_UNPROVEN`] ends the wait of the oldest.
pub fn serve(listener: &TcpListener, cookie: Hex<32>, machine: &Arc<Machine>) {
    let clients = Arc::new(());
    let mut unproven = VecDeque::new();
    for stream in listener.incoming() {
        // Out of descriptors, most likely, until a client leaves.
        let Ok(stream) = stream.inspect_err(|_| thread::sleep(ACCEPT_PAUSE)) else { continue };
        let greeting = Arc::new(stream);
        unproven.retain(|waiting: &Weak<TcpStream>| waiting.strong_count() > 0);
        unproven.push_back(Arc::downgrade(&greeting));
        if unproven.len() > MOST_UNPROVEN {
            let oldest = unproven.pop_front().and_then(|oldest| oldest.upgrade());
            oldest.and_then(|oldest| oldest.shutdown(Shutdown::Both).ok());
        }
        let (machine, clients) = (machine.clone(), Arc::downgrade(&clients));
        let attend = move || {
            let mut stream = greet(greeting, cookie)?;
            let _place = clients.upgrade();
            if clients.strong_count() > MOST_CLIENTS + 1 {
                return refuse(&mut stream, &format!("it has its limit of {MOST_CLIENTS} clients"));
            }
            attend(&stream, machine.client())
        };
        thread::Builder::new().spawn(attend).ok();
    }
}

fn greet(stream: Arc<TcpStream>, cookie: Hex<32>) -> Result<TcpStream> {
    let mut offered = [0; 32];
    (&*stream).read_exact(&mut offered)?;
    let mut stream = stream.try_clone()?;
    if !bool::from(offered.ct_eq(&cookie.0)) {
        refuse(&mut stream, "the cookie is wrong; the endpoint's file is out of date")?;
        bail!("a stranger");
    }
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn refuse(stream: &mut impl Write, cause: &str) -> Result<()> {
    Ok(send(stream, &[&[FAILED], cause.as_bytes()].concat())?)
}

fn attend(mut stream: &TcpStream, mut client: Client) -> Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        match client.answer(&receive(&mut reader)?) {
            Ok(answer) => send(&mut stream, &[&[DONE], &answer[..]].concat())?,
            Err(error) => refuse(&mut stream, &format!("{error:#}"))?,
        }
    }
}
