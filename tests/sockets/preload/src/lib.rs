//! Puts any program on secureTCP, for tests and benchmarks. No image holds this library.
//!
//! It is the socket layer, and a constructor that joins as the variables `TUNIC_TEST_*` say.
//! `tests/harness/layer.py` sets them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::str::FromStr;
use std::time::Duration;

use hex::FromHex;
use tunic_sockets_core::join::{Settings, StackName};
use tunic_sockets_core::packets::Port;
use tunic_sockets_core::wire::{Refusal, Tunnel};
use tunic_stack_wireguard::WireGuard;

/// No tunnel: the rings hold plain IP packets.
struct Plain;

impl Tunnel for Plain {
    fn tick(&mut self, _: Duration, _: &mut Port) {}

    fn open<'a>(
        &'a mut self,
        _: Duration,
        message: &'a [u8],
        _: &mut Port,
    ) -> Result<Option<&'a [u8]>, Refusal> {
        Ok(Some(message))
    }

    fn seal(&mut self, buffer: &mut [u8], len: usize, port: &mut Port) {
        port.send(&buffer[..len]);
    }

    fn established(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    fn handshakes(&self) -> u64 {
        0
    }
}

/// WireGuard on a clock that runs `speed` times as fast as the stack's.
struct Hurried {
    tunnel: WireGuard,
    speed: u32,
}

impl Tunnel for Hurried {
    fn tick(&mut self, now: Duration, port: &mut Port) {
        self.tunnel.tick(now * self.speed, port);
    }

    fn open<'a>(
        &'a mut self,
        now: Duration,
        message: &'a [u8],
        port: &mut Port,
    ) -> Result<Option<&'a [u8]>, Refusal> {
        self.tunnel.open(now * self.speed, message, port)
    }

    fn seal(&mut self, buffer: &mut [u8], len: usize, port: &mut Port) {
        self.tunnel.seal(buffer, len, port);
    }

    fn established(&self) -> Option<Duration> {
        self.tunnel.established().map(|since| since / self.speed)
    }

    fn handshakes(&self) -> u64 {
        self.tunnel.handshakes()
    }
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(format!("TUNIC_TEST_{name}")).ok()?.parse().ok()
}

fn key(name: &str) -> Option<[u8; 32]> {
    FromHex::from_hex(variable::<String>(name)?).ok()
}

fn from_environment() -> Option<(Box<dyn Tunnel + Send>, Settings)> {
    let is_mtcp = variable::<String>("STACK")? == "mtcp";
    let settings = Settings {
        gateway_key: key("GATEWAY_KEY")?,
        ipv4: variable("IPV4"),
        ipv6: variable("IPV6"),
        mtu: variable("MTU")?,
        stack: if is_mtcp { StackName::Mtcp } else { StackName::Smoltcp },
    };
    settings.check().ok()?;
    if variable("PLAIN")? {
        return Some((Box::new(Plain), settings));
    }
    let tunnel = WireGuard::new(&key("SECRET")?, &settings)?;
    Some(match variable("SPEED")? {
        1 => (Box::new(tunnel), settings),
        speed => (Box::new(Hurried { tunnel, speed }), settings),
    })
}

/// Keeps the counters in `file`, in a block of fixed length that one write replaces.
fn report(file: &File) {
    loop {
        let mut block = [b' '; 1024];
        // SAFETY: the block has this length.
        unsafe { tunic_sockets::tunic_tunnel_counters(block.as_mut_ptr(), block.len()) };
        file.write_all_at(&block, 0).ok();
        std::thread::sleep(Duration::from_millis(100));
    }
}

extern "C" fn start() {
    tunic_sockets::start();
    let joined = from_environment()
        .ok_or(c"a variable TUNIC_TEST_* is missing or wrong")
        .and_then(|(tunnel, settings)| tunic_sockets::join(tunnel, &settings));
    if let Err(cause) = joined {
        eprintln!("cannot join the tunnel: {}", cause.to_string_lossy());
        std::process::exit(2);
    }
    if let Some(file) = variable::<String>("COUNTERS").and_then(|path| File::create(path).ok()) {
        std::thread::spawn(move || report(&file));
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;
