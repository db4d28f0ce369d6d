//! `tunic gateway`: makes attested nodes, and only those, peers of a WireGuard interface.
//!
//! A sync reads the list of nodes, judges each one's evidence, plans the peers, and has `wg` make
//! the changes. The gateway's operator is trusted, with the list and the policy. A node's host is
//! not, and it supplies the evidence:
//!
//! - Evidence of a debug enclave, another build or another gateway's node is refused.
//! - Another node's evidence, which is public, is refused: it names that node's addresses.
//! - Evidence that cannot be checked admits nobody, and hides no verdict on the earlier evidence.
//! - An offer's key never leaves an enclave, so a copy of an offer is of no use.

mod config;
mod interface;
mod judge;
mod metrics;
mod plan;
mod report;
mod state;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Result, bail};
use tunic_common::{Outcome, files, now, print_report};

pub use config::Address;
use config::Config;
use interface::Interface;
use judge::{Judge, Verdict};
use report::Report;
use state::State;

/// The gateway's commands.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Give each listed node whose evidence passes a peer, and remove the peers of the others
    Sync(Args),
}

/// The options of a sync.
#[derive(Debug, clap::Args)]
#[command(after_help = "A node that cannot be checked keeps the peer that it has, and the exit \
    status is 2. Peers that this command did not add are never touched.")]
pub struct Args {
    /// The interface, whom to trust, and the nodes
    #[arg(long, value_name = "FILE", default_value = "/etc/tunic/gateway.toml")]
    config: PathBuf,
    /// Report what would change, and change nothing
    #[arg(long, conflicts_with = "metrics")]
    dry_run: bool,
    /// Write Prometheus metrics to this file, for node exporter
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Command {
    /// Runs the command.
    pub fn run(self) -> Result<Outcome> {
        let Self::Sync(args) = self;
        let config = Config::read(&args.config)?;
        let state = State::open(&config, args.dry_run)?;
        let interface = Interface::read(&config.interface)?;
        let judge = Judge::new(&config, interface.key, now());

        let judged = config.nodes.iter().map(|(name, node)| judge.node(name, node, &state.peers));
        let mut plan = plan::make(judged.collect(), &state.peers, &interface.peers);
        plan.reset_silent(&interface.traffic()?, now());
        if !args.dry_run {
            state.apply(&plan, &interface)?;
        }

        let report = Report::new(&interface, &judge, plan, args.dry_run);
        print_report(&report, args.json)?;
        if let Some(file) = &args.metrics {
            files::write(file, metrics::render(&report, &interface.traffic()?, now()))?;
        }
        match report.nodes.iter().filter(|node| node.verdict == Verdict::Unchecked).count() {
            0 => Ok(Outcome::of(report.ok)),
            count => bail!("{count} node(s) could not be checked"),
        }
    }
}
