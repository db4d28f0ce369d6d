//! The `tunic` command.
//!
//! No enclave trusts it, since the operator can replace it. Whoever runs it does: it prints their
//! verdicts and signs their policies, through `verifier/`, and it reads the keys that they import.
//! See docs/security.md.
//!
//! A command that needs an image or a node's folder is a module here, and a folder if it has
//! parts. One that needs neither is a crate of its own, and this file only dispatches to it.

// These panic on a log that cannot be written, and `say!` does not.
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod demo;
mod doctor;
mod image;
mod manual;
mod measure;
mod node;
mod pccs;
mod process;
mod progress;
#[cfg(test)]
mod reference;
mod simulate;
mod simulated_measurement;
mod status;
mod testnet;
mod top;
mod torrc;

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tunic_common::{Outcome, say};

use crate::image::Image;

/// Upstream tor inside Intel SGX, and the means to verify it
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 fine, 1 checked and refused, 2 could not check.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a private network, show each guarantee, and stop
    Demo(demo::Args),
    /// Keep a private network running on loopback
    #[command(subcommand)]
    Testnet(testnet::Command),
    /// Make a node's keys, inside the enclave and with the network off
    Init(node::init::Args),
    /// Run a node in the foreground
    Run(node::run::Args),
    /// Have a running node read its settings, chain, policy and collateral again
    Reload(node::reload::Args),
    /// Pass a node's state to a successor: upgrade, roll back, move, or keep a standby
    Handover(node::handover::Args),
    /// Take over the keys of a plain relay or onion service, or add a family key
    Import(node::import::Args),
    /// Make or revoke the key of a private onion service's client
    #[command(subcommand)]
    OnionClient(node::onion_client::Command),
    /// Check a quote, a node's evidence, published descriptors, a live relay or a TLS server
    Verify(tunic_verifier::verify::Args),
    /// Judge a torrc as the enclave will
    #[command(subcommand)]
    Torrc(torrc::Command),
    /// Judge a web server's settings as the enclave will
    #[command(subcommand)]
    Web(node::web::Command),
    /// Make, sign, publish and follow policies
    #[command(subcommand)]
    Policy(tunic_verifier::policy::Command),
    /// Refresh Intel's collateral, from its service or a PCCS
    Collateral(tunic_verifier::collateral::Args),
    /// Use the firmware's trusted clock, keyboard and serial port
    #[command(subcommand)]
    Smm(node::console::Command),
    /// Make a node's secureTCP key, and write the evidence that its gateway needs
    Tunnel(node::tunnel::offer::Args),
    /// Admit attested nodes to a WireGuard interface, as their secureTCP gateway
    #[command(subcommand)]
    Gateway(tunic_gateway::Command),
    /// Print the measurement of a build
    Measure(measure::Args),
    /// Check that this host can run an enclave and have it quoted, and give the fix for each fault
    Doctor(doctor::Args),
    /// Check this host's PCCS, and renew the certificate that lets it quote through an outage
    Pccs(pccs::Args),
    /// Show how this host's nodes are, and each problem that would raise an alert
    Status(status::Args),
    /// Watch this host's nodes: traffic, connections, flags, weight, quota and log
    Top(top::Args),
    /// Make simulated CPUs and collateral under a throwaway root
    #[command(subcommand)]
    Simulate(simulate::Command),
    /// Own the kernel sockets of the enclave that shares the memory on standard input
    #[command(hide = true)]
    SocketHelper {
        /// For how long its program holds input back by itself
        #[arg(long, default_value_t = 0)]
        tick_ms: u64,
    },
    /// Write the man pages and the completions under a folder such as /usr/share
    #[command(hide = true)]
    WriteManual {
        share: PathBuf,
        /// Those of tunic-client
        #[arg(long)]
        client: bool,
    },
}

/// An error that is a verdict, with exit status 1, rather than a failure to reach one.
#[derive(Debug)]
struct Refused(String);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.trim_end())
    }
}

impl std::error::Error for Refused {}

fn run(command: Command) -> Result<Outcome> {
    match command {
        Command::Demo(args) => args.run(),
        Command::Testnet(command) => command.run(),
        Command::Init(args) => args.run(),
        Command::Run(args) => args.run(),
        Command::Reload(args) => args.run(),
        Command::Handover(args) => args.run(),
        Command::Import(args) => args.run(),
        Command::OnionClient(command) => command.run(),
        Command::Verify(args) => args.run(),
        Command::Torrc(command) => command.run(&Image::find(None)?.program()),
        Command::Web(command) => command.run(),
        Command::Policy(command) => command.run(),
        Command::Collateral(args) => args.run(),
        Command::Smm(command) => command.run(),
        Command::Tunnel(args) => args.run(),
        Command::Gateway(command) => command.run(),
        Command::Measure(args) => args.run(),
        Command::Doctor(args) => args.run(),
        Command::Pccs(args) => args.run(),
        Command::Status(args) => args.run(),
        Command::Top(args) => args.run(),
        Command::Simulate(command) => command.run(),
        Command::SocketHelper { tick_ms } => node::helper::serve(tick_ms),
        Command::WriteManual { share, client } => manual::write(
            if client { tunic_client::Cli::command() } else { Cli::command() },
            &share,
        ),
    }
}

fn main() -> ExitCode {
    ExitCode::from(match run(Cli::parse().command) {
        Ok(Outcome::Fine) => 0,
        Ok(Outcome::Refused) => 1,
        Err(error) => {
            say!("tunic: {error:#}");
            if error.is::<process::Interrupted>() {
                130
            } else if error.is::<Refused>() {
                1
            } else {
                2
            }
        }
    })
}
