//! The check `pir_lookup`: one HSDir is asked for a service that exists, and for one that does not.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::testnet::network::Network;
use crate::testnet::observe::{self, Consensus};

/// A valid address whose key was thrown away.
const MISSING: &str = "gnyzgsxa4mhhnh2zzy42forsjrpazbucmzi6lkhg5nyko3djolfwrrid";

/// The client logs without pause, so its socket's time-out would never end a wait.
const TIMEOUT: Duration = Duration::from_secs(5);

/// An HSDir's answer to a private lookup.
struct Answer {
    found: bool,
    /// `$FINGERPRINT~NICKNAME`.
    hsdir: String,
    bytes: usize,
}

pub fn check(network: &Network) -> Result<String> {
    let control = observe::control(network.client()?, "SETEVENTS INFO HS_DESC")?;
    let events = &mut BufReader::new(&control).lines();

    let address = network.onion_address.as_deref().context("no onion service")?;
    let address = address.trim_end_matches(".onion");
    write!(&control, "HSFETCH {address}\r\n")?;
    let hit = answer(events, address)?;
    let (fingerprint, name) = hit.hsdir.split_once('~').context("the HSDir has no name")?;
    ensure!(hit.found, "{name} does not hold the descriptor");
    ensure!(Consensus::fetch(network)?.flags_as_attested(name), "{name} has no SGX flag");

    write!(&control, "HSFETCH {MISSING} SERVER={fingerprint}\r\n")?;
    let miss = answer(events, MISSING)?;
    ensure!(!miss.found && miss.hsdir == hit.hsdir, "{name} did not report the missing service");
    ensure!(hit.bytes == miss.bytes, "the replies have {} and {} bytes", hit.bytes, miss.bytes);
    Ok(format!(
        "{name} found the onion service's descriptor in its oblivious store: {} bytes\n\
         asked for a service that does not exist: {} bytes",
        hit.bytes, miss.bytes
    ))
}

/// Reads the client's events up to the next answer about `address`.
fn answer(events: &mut Lines<BufReader<&TcpStream>>, address: &str) -> Result<Answer> {
    let (started, mut bytes) = (Instant::now(), None);
    for line in events.take_while(|_| started.elapsed() < TIMEOUT) {
        match line?.split(' ').collect::<Vec<_>>()[..] {
            [.., "private", "lookup", "was", "answered", "with", count, "bytes."] => {
                bytes = Some(count.parse()?);
            }
            [_, "HS_DESC", action @ ("RECEIVED" | "FAILED"), about, _, hsdir, ..]
                if about == address =>
            {
                let bytes = bytes.context("the lookup was not private")?;
                return Ok(Answer { found: action == "RECEIVED", hsdir: hsdir.into(), bytes });
            }
            _ => {}
        }
    }
    bail!("no HSDir has answered")
}
