//! The module of one boot, attested, behind a session that is opened again when it fails.

use std::time::Duration;

use tunic_attest::crypto::random;
use tunic_attest::policy::TrustedPath;
use zeroize::Zeroizing;

use crate::boot::{BootReport, Measured, ModuleKey};
use crate::operation::{MAX_DATA_LEN, Operation, Reading};
use crate::session::{Frame, Session, Welcome};
use crate::{Call, ClientKey, Host, PathFault};

/// For what the module answers at once.
pub(crate) const BRIEF: Duration = Duration::from_secs(5);
/// For what needs the TPM or plays the melody.
const SLOW: Duration = Duration::from_secs(40);

/// The most text that the module prints at once.
const MAX_TEXT_LEN: usize = 512;

/// The SMM module, as one client sees it.
pub struct Firmware {
    pub(crate) host: Box<dyn Host>,
    measured: Measured,
    module: ModuleKey,
    client: ClientKey,
    session: Option<Session>,
}

impl Firmware {
    /// What a fresh quote says of this boot, before any policy has judged it.
    pub fn measure(host: &mut dyn Host) -> Result<Measured, PathFault> {
        let nonce = random();
        BootReport::parse(&host.call(Call::Attest, &nonce, SLOW)?)?.verify(&nonce)
    }

    /// Refuses any firmware or TPM that `terms` do not list. The module's key dies with the boot,
    /// so one quote serves every later session.
    pub fn attach(
        mut host: Box<dyn Host>,
        terms: &TrustedPath,
        client: ClientKey,
    ) -> Result<Self, PathFault> {
        let measured = Self::measure(&mut *host)?;
        Ok(Self { host, module: measured.appraise(terms)?, measured, client, session: None })
    }

    /// What was attested.
    pub fn measured(&self) -> &Measured {
        &self.measured
    }

    /// What the module says of this client.
    pub fn welcome(&mut self) -> Result<Welcome, PathFault> {
        let session = self.take_session()?;
        Ok(self.session.insert(session).welcome)
    }

    /// Reads the timers.
    pub fn read_clock(&mut self) -> Result<Reading, PathFault> {
        Reading::parse(&self.ask(Operation::Clock, &[])?)
    }

    /// Plays the melody, and reads a line while the OS stands still.
    pub fn input(&mut self, seconds: u8) -> Result<Zeroizing<Vec<u8>>, PathFault> {
        self.ask(Operation::Input, &[seconds])
    }

    /// Plays the melody, and writes lines of printable ASCII to the serial port.
    pub fn print(&mut self, text: &str) -> Result<(), PathFault> {
        for page in text.as_bytes().chunks(MAX_TEXT_LEN) {
            let mut pieces = page.chunks(MAX_DATA_LEN - 1).peekable();
            while let Some(piece) = pieces.next() {
                let more = u8::from(pieces.peek().is_some());
                self.ask(Operation::Print, &[&[more], piece].concat())?;
            }
        }
        Ok(())
    }

    /// Frees the session's place in the module, and with it the module's copy of the keys.
    pub fn close(mut self) {
        if self.session.is_some() {
            self.ask(Operation::Close, &[]).ok();
        }
    }

    /// The data of the module's reply.
    pub fn ask(
        &mut self,
        operation: Operation,
        data: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>, PathFault> {
        let patience = match (operation, data) {
            (Operation::Clock | Operation::Close, _) => BRIEF,
            (Operation::Input, &[seconds]) => SLOW + Duration::from_secs(seconds.into()),
            _ => SLOW,
        };
        let request = operation.request(data)?;
        // Only a session whose reply has opened goes back: after any doubt, there is a new one.
        let mut session = self.take_session()?;
        let reply = session.ask(&request, |frame| carry(&mut *self.host, frame, patience))?;
        self.session = Some(session);
        operation.reply(&reply)
    }

    fn take_session(&mut self) -> Result<Session, PathFault> {
        let carry = |frame: &Frame| carry(&mut *self.host, frame, BRIEF);
        self.session.take().map_or_else(|| Session::open(&self.module, &self.client, carry), Ok)
    }
}

fn carry(host: &mut dyn Host, frame: &Frame, patience: Duration) -> Result<Frame, PathFault> {
    host.call(Call::Frame, frame, patience)?.try_into().map_err(|_| PathFault::Forged)
}
