//! The firmware's keyboard and serial port: the passphrase, and the node's name for its owner.
//!
//! The host chooses the order that a node starts with, so the owner cannot know what a typed line
//! is for. No order therefore does harm with one: none takes a lock off, and a change needs a new
//! passphrase typed twice.

use anyhow::{Context, Result, bail, ensure};
use tunic_attest::text::printable;
use tunic_attest::{Origin, Passphrase};
use tunic_protocol::{Secret, layout};
use tunic_trusted_path::operation::Status;
use tunic_trusted_path::{Firmware, PathFault};

use super::Node;
use crate::passphrase::Lock;
use crate::{Program, Severity, inputs};

/// The OS stands still for this long, and Linux starts to complain soon after.
const INPUT_SECONDS: u8 = 20;
const TRIES: usize = 3;
const LEAST_PASSPHRASE_LEN: usize = 8;

const NOT_ALLOWED: &str = "the machine's owner has not allowed this node; run `tunic smm request` \
    on it, and have the owner run `tunic smm allow`";

impl<P: Program> Node<P> {
    /// Asks for the passphrase, if there is one, and gives the program its copy of the keys.
    pub(super) fn unlock(&mut self) -> Result<()> {
        if !self.vault.is_locked() {
            return Ok(());
        }
        let mut console = self.console().context("the keys are under a passphrase")?;
        for _ in 0..TRIES {
            let Some(passphrase) = self.ask(&mut console, "the passphrase")? else { continue };
            if self.vault.unlock(&passphrase)? {
                console.close();
                self.program.log(Severity::Notice, "The keys are unlocked.");
                return self.program.place_keys(&self.vault, self.vault.keys());
            }
            self.program.log(Severity::Warn, "That is not the passphrase.");
        }
        bail!("the keys stay locked after {TRIES} tries; start again")
    }

    /// Puts the keys, and all later ones, under a new passphrase. They must be unlocked.
    pub(super) fn set_passphrase(&mut self) -> Result<()> {
        let mut console = self.console().context("cannot ask for a passphrase")?;
        let unchanged = "nothing has changed";
        let first = self.ask(&mut console, "a new passphrase")?;
        let first = first.with_context(|| format!("no passphrase came; {unchanged}"))?;
        ensure!(
            first.len() >= LEAST_PASSPHRASE_LEN,
            "a passphrase needs {LEAST_PASSPHRASE_LEN} characters or more; {unchanged}"
        );
        let second = self.ask(&mut console, "the new passphrase again")?;
        ensure!(second.is_some_and(|it| it == first), "the two passphrases differ; {unchanged}");
        console.close();
        self.vault.set_lock(Lock::new(&first)?)
    }

    /// Prints who the node is, if the machine's owner has allowed it. Most nodes have no console,
    /// and need none.
    pub(super) fn announce(&self) {
        let has_terms = self.policy().is_some_and(|signed| signed.policy().trusted_path.is_some());
        if !has_terms || !self.vault.folder.join(layout::SMM_ENDPOINT).exists() {
            return;
        }
        let announce = || {
            let mut firmware = self.attach()?;
            if firmware.welcome()?.has_console {
                firmware.print(&self.banner()?)?;
            }
            firmware.close();
            anyhow::Ok(())
        };
        announce()
            .context("nothing is printed on the serial port")
            .unwrap_or_else(|e| self.warn(&e));
    }

    fn attach(&self) -> Result<Firmware> {
        let policy = self.newest_policy();
        let terms = policy.as_ref().and_then(|signed| signed.policy().trusted_path.as_ref());
        let terms = terms.context("the policy has no [trusted_path]; see docs/trusted-path.md")?;
        let key = self.vault.record().console_key()?;
        let mut firmware = Firmware::attach(inputs::daemon(&self.vault.folder)?, terms, key)?;
        let welcome = firmware.welcome()?;
        if let Some(owner) = welcome.owner.filter(|_| welcome.has_console) {
            let is_listed = terms.owners.is_empty() || terms.owners.contains(&owner);
            ensure!(is_listed, "the machine's owner is {owner}, whom the policy does not list");
        }
        Ok(firmware)
    }

    fn console(&self) -> Result<Firmware> {
        let mut firmware = self.attach()?;
        ensure!(firmware.welcome()?.has_console, NOT_ALLOWED);
        Ok(firmware)
    }

    /// A line, or `None` if the owner was too slow or typed too much.
    fn ask(&self, console: &mut Firmware, what: &str) -> Result<Option<Secret>> {
        let prompt = format!("Type {what} after the melody, within {INPUT_SECONDS} seconds.");
        self.program.log(Severity::Notice, &prompt);
        match console.input(INPUT_SECONDS) {
            Err(PathFault::Refused(status @ (Status::TimedOut | Status::TooLong))) => {
                self.program.log(Severity::Warn, &format!("No line was read: {status}."));
                Ok(None)
            }
            line => Ok(Some(Secret(line.context("no line was read")?))),
        }
    }

    fn banner(&self) -> Result<String> {
        let (record, kind) = (self.vault.record(), self.vault.kind);
        let simulated = if kind.warning().is_some() { ", SIMULATED" } else { "" };
        let mut lines = vec![
            format!("Tunic node, in the {} role, on {kind}{simulated}", record.setup.role),
            format!("measurement {}", self.vault.platform.report()?.measurement),
            format!("policy root {}", record.setup.root),
        ];
        // The host could have made this identity from a copy of the folder, in any way it liked.
        let origin =
            if record.origin == Some(Origin::Imported) { "IMPORTED" } else { "born inside" };
        lines.push(format!("keys {origin}, {}", Passphrase::describe(record.passphrase)));
        lines.extend(record.identity.describe());
        Ok(lines.iter().map(|line| printable(line, 100) + "\n").collect())
    }
}
