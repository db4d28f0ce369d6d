//! Puts any program on secureTCP, for tests and benchmarks. No image holds this library.
//!
//! It is the socket layer, and a constructor that joins as the variables `TUNIC_TEST_*` say.
//! `tests/harness/layer.py` sets them.

mod inside;
mod pace;
mod tunnels;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use hex::FromHex;
use tunic_attest::Measurement;
use tunic_attest::platform::Simulated;
use tunic_sockets_core::join::{DROP_REASONS, Settings, Setup, StackName, Totals};
use tunic_stack_core::wire::Encapsulation;
use tunic_stack_wireguard::WireGuard;
use tunic_web_sockets as _;

use crate::inside::Inside;
use crate::tunnels::{Hurried, Plain};

fn variable<T: FromStr>(name: &str) -> Result<T> {
    let value = std::env::var(format!("TUNIC_TEST_{name}")).ok().and_then(|it| it.parse().ok());
    value.with_context(|| format!("TUNIC_TEST_{name} is missing or wrong"))
}

fn key(name: &str) -> Result<[u8; 32]> {
    Ok(FromHex::from_hex(variable::<String>(name)?)?)
}

fn join() -> Result<()> {
    let is_mtcp = variable::<String>("STACK")? == "mtcp";
    let settings = Settings {
        gateway_key: key("GATEWAY_KEY")?,
        ipv4: variable("IPV4").ok(),
        ipv6: variable("IPV6").ok(),
        mtu: variable("MTU")?,
        stack: if is_mtcp { StackName::Mtcp } else { StackName::Smoltcp },
    };
    let setup = Setup { tunnel_key: key("SECRET")?, settings };
    let Ok(pin) = variable::<PathBuf>("PIN") else { return join_inside(&setup) };
    let cpu = serde_json::from_slice(&fs::read(variable::<PathBuf>("CPU")?)?)?;
    tunic_node::stack::join(&Simulated::new(cpu, Measurement([0; 32])), &pin, &setup)
}

fn join_inside(Setup { tunnel_key, settings }: &Setup) -> Result<()> {
    let wireguard = || WireGuard::new(tunnel_key, settings).context("the gateway's key is wrong");
    let tunnel: Box<dyn Encapsulation + Send> = match (variable("PLAIN")?, variable("SPEED")?) {
        (true, _) => Box::new(Plain),
        (false, 1) => Box::new(wireguard()?),
        (false, speed) => Box::new(Hurried { tunnel: wireguard()?, speed }),
    };
    // Its bell is to be the kernel's socket, so it comes before the layer.
    let inside = Inside::new(tunnel, settings)?;
    tunic_sockets::start();
    tunic_sockets::carry_by(Box::new(inside));
    Ok(())
}

/// Keeps the totals in `file`, in a block of fixed length that one write replaces.
fn report(file: &File) {
    while let Some(Totals { handshakes, dropped, stack, .. }) = tunic_node::stack::totals() {
        let mut text = format!("handshakes {handshakes} stack_syn_cookies {}", stack.syn_cookies);
        for (reason, count) in DROP_REASONS.iter().zip(dropped) {
            text += &format!(" dropped_{reason} {count}");
        }
        file.write_all_at(format!("{text:1024}").as_bytes(), 0).ok();
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Joins, or ends the program. With `TUNIC_TEST_LATE`, the program calls this itself.
#[unsafe(no_mangle)]
extern "C" fn tunic_test_join() {
    if let Err(cause) = join() {
        eprintln!("cannot join the tunnel: {cause:#}");
        std::process::exit(2);
    }
    if let Ok(file) = variable::<PathBuf>("COUNTERS").and_then(|path| Ok(File::create(path)?)) {
        std::thread::spawn(move || report(&file));
    }
}

extern "C" fn start() {
    if variable::<PathBuf>("PIN").is_ok() {
        tunic_sockets::start();
    }
    if variable::<String>("LATE").is_err() {
        tunic_test_join();
    }
}

// Before the layer's own constructor.
#[used]
#[unsafe(link_section = ".init_array.00200")]
static START: extern "C" fn() = start;
