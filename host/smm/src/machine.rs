//! The firmware's mailbox and the TPM, which all clients take turns at.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tunic_trusted_path::boot::BootReport;
use tunic_trusted_path::{Call, Fault, Host, host_clock};

use crate::mailbox::Mailbox;
use crate::time_relay::TimeRelay;
use crate::tpm::QuotingKey;

pub const DEFAULT_TPM: &str = "/dev/tpmrm0";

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

    /// A TPM takes its time, so the mailbox stays free meanwhile.
    fn attest(&self, nonce: &[u8; 32]) -> Result<BootReport> {
        let (tpm_key, (quote, signature)) = {
            let tpm = lock(&self.tpm);
            let mut key = QuotingKey::load(&tpm)?;
            (key.public, key.quote(nonce)?)
        };
        let mailbox = lock(&self.mailbox);
        let (module_key, events) = (mailbox.module_key(), mailbox.events());
        Ok(BootReport { tpm_key, quote, signature, module_key, events })
    }
}

impl Client {
    pub fn answer(&mut self, call: &Call) -> Result<Vec<u8>> {
        match call {
            Call::Attest(nonce) => Ok(self.machine.attest(nonce)?.to_bytes()),
            Call::Frame(frame) => Ok(lock(&self.machine.mailbox).exchange(frame)?.into()),
            Call::AskTime { address, packet } => self.time.ask(address, packet).map(|()| vec![]),
            Call::CollectTime => self.time.collect(),
            Call::Ping => lock(&self.machine.mailbox).ping().map(|()| vec![]),
        }
    }
}

/// For a client in the daemon's own process.
impl Host for Client {
    fn call(&mut self, call: &Call, _: Duration) -> Result<Vec<u8>, Fault> {
        self.answer(call).map_err(|error| Fault::Daemon(format!("{error:#}")))
    }

    fn counter(&self) -> u64 {
        host_clock::read(libc::CLOCK_MONOTONIC)
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_millis(50));
    }
}
