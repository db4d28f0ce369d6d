//! `tunic smm`: the untrusted daemon between enclaves and the firmware, and the commands with
//! which people enrol a machine. An enclave believes none of it.

// These panic on a log that cannot be written, and `say!` does not.
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod bench;
mod daemon;
pub mod endpoint;
mod enrol_host;
mod machine;
mod mailbox;
mod owner;
mod status;
mod time_relay;
mod tpm;

use anyhow::{Context, Result};
use tunic_attest::policy::TrustedPath;
use tunic_attest::{Refusal, SignedPolicy};
use tunic_common::{Outcome, say};
use tunic_trusted_path::PathFault;

const SIMULATED: &str = "SIMULATED: this firmware is a process on the host, and protects nothing";

/// The commands that concern a machine rather than a node.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Carry frames, TPM quotes and Roughtime for this host's nodes; needs root
    Daemon(daemon::Args),
    /// Print this machine's TPM key and firmware measurement, for the policy
    EnrolHost(enrol_host::Args),
    /// Check the firmware and anchor the time, as a node would
    Status(status::Args),
    /// Become the machine's owner and set the melody, or change either
    Enrol(owner::Enrol),
    /// As the owner, let a node use the keyboard and the serial port
    Allow(owner::Allow),
    /// As the owner, take that back
    Revoke(owner::Revoke),
    /// As the owner, list the nodes that are allowed
    List(owner::List),
    /// Time readings of the clock; needs root, and no daemon
    #[command(hide = true)]
    Bench(bench::Args),
}

impl Command {
    /// Runs the command.
    pub fn run(self) -> Result<Outcome> {
        let result = match self {
            Self::Daemon(args) => args.run(),
            Self::EnrolHost(args) => args.run(),
            Self::Status(args) => args.run(),
            Self::Enrol(args) => args.run(),
            Self::Allow(args) => args.run(),
            Self::Revoke(args) => args.run(),
            Self::List(args) => args.run(),
            Self::Bench(args) => args.run(),
        };
        match result {
            Err(error) if is_verdict(&error) => {
                say!("tunic: {error:#}");
                Ok(Outcome::Refused)
            }
            result => result.map(|()| Outcome::Fine),
        }
    }
}

/// Whether something was checked and refused, rather than out of reach.
fn is_verdict(error: &anyhow::Error) -> bool {
    let is_refusal =
        |fault: &PathFault| !matches!(fault, PathFault::Daemon(_) | PathFault::Unanchored);
    error.is::<Refusal>() || error.downcast_ref().is_some_and(is_refusal)
}

fn terms_of(signed: &SignedPolicy) -> Result<&TrustedPath> {
    let fix = "the policy has no [trusted_path]; `tunic smm enrol-host` prints one for its draft";
    signed.policy().trusted_path.as_ref().context(fix)
}
