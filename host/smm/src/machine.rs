//! The firmware's mailbox and the TPM, which all clients take turns at.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tunic_attest::Reader;
use tunic_dlsym::host_clock;
use tunic_trusted_path::{Call, Host, PathFault};

use crate::mailbox::Mailbox;
use crate::time_relay::TimeRelay;
use crate::tpm::QuotingKey;

pub const DEFAULT_TPM: &str = "/dev/tpmrm0";
const MALFORMED: &str = "the call is malformed, or from a newer release";

#[derive(clap::Args)]
pub struct Devices {
    /// The TPM's device, or swtpm's socket
    #[arg(long, value_name = "PATH", default_value = DEFAULT_TPM)]
    tpm: PathBuf,
    /// Use the SIMULATED firmware that watches this file, which protects nothing
    #[arg(long, value_name = "FILE", requires = "tpm")]
    pub simulated_mailbox: Option<PathBuf>,
}

pub struct Machine {
    mailbox: Mutex<Mailbox>,
    tpm: Mutex<PathBuf>,
}

/// One client's use of a machine.
pub struct Client {
    machine: Arc<Machine>,
    time: TimeRelay,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Devices {
    /// Fails unless both the firmware and the TPM answer.
    pub fn open(&self) -> Result<Arc<Machine>> {
        let simulated = self.simulated_mailbox.as_deref();
        let mut mailbox = simulated.map_or_else(Mailbox::open, Mailbox::open_simulated)?;
        mailbox.ping()?;
        QuotingKey::load(&self.tpm)?;
        Ok(Arc::new(Machine { mailbox: mailbox.into(), tpm: self.tpm.clone().into() }))
    }
}

impl Machine {
    pub fn client(self: &Arc<Self>) -> Client {
        Client { machine: self.clone(), time: TimeRelay::default() }
    }

    /// The bytes of a `BootReport`. A TPM takes its time, so the mailbox stays free meanwhile.
    fn attest(&self, nonce: &[u8; 32]) -> Result<Vec<u8>> {
        let (tpm_key, (quote, signature)) = {
            let tpm = lock(&self.tpm);
            let mut key = QuotingKey::load(&tpm)?;
            (key.public, key.quote(nonce)?)
        };
        let mailbox = lock(&self.mailbox);
        let (module_key, events) = (mailbox.module_key(), mailbox.events());
        let len = u16::try_from(quote.len())?.to_be_bytes();
        Ok([&tpm_key[..], &len, &quote, &signature, &module_key, events.as_flattened()].concat())
    }
}

impl Client {
    /// `message` is a call's number and its body.
    pub fn answer(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        let (&number, body) = message.split_first().context(MALFORMED)?;
        let calls = [Call::Attest, Call::Frame, Call::AskTime, Call::CollectTime, Call::Ping];
        match calls.into_iter().find(|call| *call as u8 == number).context(MALFORMED)? {
            Call::Attest => self.machine.attest(body.try_into().ok().context(MALFORMED)?),
            Call::Frame => {
                let frame = body.try_into().ok().context(MALFORMED)?;
                Ok(lock(&self.machine.mailbox).exchange(frame)?.into())
            }
            Call::AskTime => {
                let mut body = Reader(body);
                let address = body.counted().and_then(|bytes| str::from_utf8(bytes).ok());
                self.time.ask(address.context(MALFORMED)?, body.0).map(|()| vec![])
            }
            Call::CollectTime | Call::Ping if !body.is_empty() => bail!(MALFORMED),
            Call::CollectTime => self.time.collect(),
            Call::Ping => lock(&self.machine.mailbox).ping().map(|()| vec![]),
        }
    }
}

/// For a client in the daemon's own process.
impl Host for Client {
    fn call(&mut self, call: Call, body: &[u8], _: Duration) -> Result<Vec<u8>, PathFault> {
        let message = [&[call as u8], body].concat();
        self.answer(&message).map_err(|error| PathFault::Daemon(format!("{error:#}")))
    }

    fn counter(&self) -> u64 {
        host_clock::read(libc::CLOCK_MONOTONIC)
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_millis(50));
    }
}
