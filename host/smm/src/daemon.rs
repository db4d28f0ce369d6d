//! `tunic smm daemon`: one thread for each client, each of which must know the cookie.

use std::io::{BufReader, Read};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use subtle::ConstantTimeEq;
use tunic_attest::Hex;
use tunic_smm::daemon::{DONE, Endpoint, FAILED, receive, send};
use tunic_smm::{Call, ClientKey};

use crate::machine::{Client, Devices, Machine};
use crate::{SIMULATED, endpoint};

/// Many times the module's 32 sessions. One more is turned away at once.
const MOST_CLIENTS: usize = 256;
const COOKIE_TIMEOUT: Duration = Duration::from_secs(5);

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
        self.devices.simulated_mailbox.inspect(|_| println!("{SIMULATED}."));
        println!(
            "Listening on 127.0.0.1:{}; the endpoint is in {}.",
            endpoint.port,
            path.display()
        );
        serve(&listener, endpoint.cookie, &machine);
        Ok(())
    }
}

/// Listens as an `earlier` daemon did, if its port is free.
pub fn listen(earlier: Option<Endpoint>) -> Result<(TcpListener, Endpoint)> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    if let Some(again) = earlier.and_then(|earlier| Some((bind(earlier.port).ok()?, earlier))) {
        return Ok(again);
    }
    let listener = bind(0).context("cannot listen on 127.0.0.1; is the loopback interface up?")?;
    let (port, cookie) = (listener.local_addr()?.port(), Hex(*ClientKey::generate()?.0));
    Ok((listener, Endpoint { port, cookie }))
}

pub fn serve(listener: &TcpListener, cookie: Hex<32>, machine: &Arc<Machine>) {
    for stream in listener.incoming() {
        match stream {
            // Each client holds one reference.
            Ok(stream) if Arc::strong_count(machine) <= MOST_CLIENTS => {
                let client = machine.client();
                thread::Builder::new().spawn(move || attend(stream, cookie, client).ok()).ok();
            }
            Ok(_) => {}
            // Out of descriptors, most likely, until a client leaves.
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn attend(stream: TcpStream, cookie: Hex<32>, mut client: Client) -> Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(COOKIE_TIMEOUT))?;
    let mut reader = BufReader::new(&stream);
    let mut offered = [0; 32];
    reader.read_exact(&mut offered)?;
    let is_known = bool::from(offered.ct_eq(&cookie.0));
    stream.set_read_timeout(Some(COOKIE_TIMEOUT).filter(|_| !is_known))?;
    loop {
        let bytes = receive(&mut reader)?;
        let answer = match Call::parse(&bytes) {
            _ if !is_known => Err("the cookie is wrong; the endpoint's file is out of date".into()),
            None => Err("the call is malformed, or from a newer release".into()),
            Some(call) => client.answer(&call).map_err(|error| format!("{error:#}")),
        };
        let message = match answer {
            Ok(answer) => [&[DONE], &answer[..]].concat(),
            Err(cause) => [&[FAILED], String::as_bytes(&cause)].concat(),
        };
        send(&mut &stream, &message)?;
        ensure!(is_known, "a stranger");
    }
}
