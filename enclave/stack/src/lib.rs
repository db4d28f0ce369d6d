//! secureTCP's enclave: a TCP/IP stack and WireGuard for one run of one program.
//!
//! It keeps nothing and starts with no secret. The first enclave that attests itself gives it a
//! tunnel key and settings, and it ends with that enclave. README.md has the design.

mod bell;
mod clock;
mod memory;
mod platform;
mod server;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use tunic_attest::crypto::random;
use tunic_attest::pairing;
use tunic_sockets_core::channel::Urgency;
use tunic_sockets_core::join::{REFUSED, Settings, Setup, StackName, ToStack};
use tunic_sockets_core::sealed::{RawChannel, Sealed};
use tunic_stack_core::packets::Port;
use tunic_stack_core::wire::Wire;
use tunic_stack_core::{Stack, settings, stack};
use tunic_stack_wireguard::WireGuard;

use crate::bell::Bell;
pub use crate::bell::PacketBell;
pub use crate::memory::packet_memory;
use crate::server::{Link, Server};

/// Makes a stack, or says why not.
pub type NewStack = fn(&Settings) -> Result<Box<dyn Stack + Send>, &'static str>;

/// Settings that another start would not mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unusable(&'static str);

/// Serves one program to its end. The status is [`REFUSED`] for bad settings, and 2 after any
/// other failure.
pub fn run(new_stack: NewStack) -> ExitCode {
    let Err(error) = serve(new_stack) else { return ExitCode::SUCCESS };
    writeln!(io::stderr(), "Tunic: the TCP/IP stack stops: {error:#}").ok();
    ExitCode::from(if error.is::<Unusable>() { REFUSED } else { 2 })
}

/// The stack that `settings` name.
pub fn new_stack(settings: &Settings) -> Result<Box<dyn Stack + Send>, &'static str> {
    settings::check(settings)?;
    let &Settings { ipv4, ipv6, mtu, stack, .. } = settings;
    let settings = stack::Settings { ipv4, ipv6, mtu, seed: random() };
    match stack {
        StackName::Smoltcp => Ok(Box::new(tunic_stack_smoltcp::Smoltcp::new(&settings))),
        #[cfg(feature = "mtcp")]
        StackName::Mtcp => tunic_stack_mtcp::start(&settings),
        #[cfg(not(feature = "mtcp"))]
        StackName::Mtcp => Err("this image was built without mTCP: choose the stack \"smoltcp\", \
            or build with MTCP_DIR as enclave/stack/mtcp/README.md describes"),
    }
}

fn serve(new_stack: NewStack) -> Result<()> {
    let platform = platform::open()?;
    let (channel, packets) = (RawChannel::helper(memory::link_memory()?), packet_memory()?);
    let packet_bell = PacketBell::open().context("it needs UDP on 127.0.0.1")?;
    let bell = Bell::await_program(&channel).context("it needs TCP on 127.0.0.1")?;

    // A program that is refused gets its own greeting back, and refuses that in turn.
    let key = bell.converse(|greeting| pairing::answer(&*platform, greeting));
    let key = key.context("its program has sent no greeting")??.context(
        "its program pins another stack, is a debug enclave, or is no enclave on this CPU",
    )?;
    let mut link = Sealed::new(channel, &key, true)?;
    let Setup { tunnel_key, settings } = await_setup(&mut link, &bell)?;

    let stack = new_stack(&settings).map_err(Unusable)?;
    let tunnel = WireGuard::new(&tunnel_key, &settings);
    let tunnel = tunnel.ok_or(Unusable("the gateway's key is not a WireGuard key"))?;
    let port = Port::enclave(packets, packet_bell.port);
    let wire = Wire::new(stack, Box::new(tunnel), port, settings.mtu);
    Server::new(wire, link, bell, packet_bell).run()
}

fn await_setup(link: &mut Link, bell: &Bell) -> Result<Setup> {
    loop {
        link.channel.start_batch()?;
        match link.receive()? {
            Some((ToStack::Join, json)) => return Ok(serde_json::from_slice(json)?),
            Some(_) => bail!("its program has not joined"),
            None => {}
        }
        let [rang, _] = bell::wait(Some(bell), None, link.channel.fall_asleep(Urgency::Low)?)?;
        link.channel.wake_up();
        if rang && !bell.silence() {
            bail!("its program has ended before it joined");
        }
    }
}
