//! `tunic tunnel`: the evidence that a gateway needs.

use std::fmt;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use tunic_attest::{Evidence, Statement, TunnelKey};
use tunic_common::{Outcome, files, print_report};
use tunic_protocol::layout;
use tunic_protocol::mailbox::Order;

use super::TUNNEL;
use crate::node::folder::Folder;

#[derive(clap::Args)]
#[command(after_help = "The node needs DIR/tunnel.toml, and may be stopped, running or dormant. \
    Run again, it shows the same key. After a microcode update, it replaces the key of a stopped \
    node, which is then cut off until the gateway has the offer.")]
pub struct Args {
    /// The node's folder
    dir: PathBuf,
    /// Write the offer here too [default: only to DIR/output/tunnel-offer]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    key: TunnelKey,
    gateway: TunnelKey,
    simulated: bool,
    evidence: String,
    #[serde(skip)]
    file: PathBuf,
    #[serde(skip)]
    warning: Option<&'static str>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let folder = Folder::open(&self.dir)?;
        let settings = folder.tunnel()?.with_context(|| {
            format!("write {} first, to name the gateway", folder.path(TUNNEL).display())
        })?;
        let gateway = TunnelKey(settings.inner.gateway_key);
        let addresses = settings.inner.addresses().collect();
        let status = folder.ask(Order::Tunnel { gateway, addresses })?;

        let written = folder.path(layout::TUNNEL_OFFER);
        let evidence = fs::read_to_string(&written)?;
        let offer = Evidence::from_document(evidence.as_bytes())?;
        let tunnel = offer.and_then(|it| match &it.dangerously_unverified_claims().statement {
            Statement::TunnelOffer { tunnel_offer } => Some(tunnel_offer.clone()),
            _ => None,
        });
        let tunnel = tunnel.context("the enclave wrote no offer")?;
        self.out.iter().try_for_each(|out| files::write(out, &evidence))?;

        let warning = status.platform.warning();
        let report = Report {
            key: tunnel.key,
            gateway: tunnel.gateway,
            simulated: warning.is_some(),
            evidence,
            file: self.out.unwrap_or(written),
            warning,
        };
        print_report(&report, self.json).map(|()| Outcome::Fine)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.warning.iter().try_for_each(|warning| writeln!(f, "{warning}."))?;
        writeln!(f, "tunnel key   {}", self.key)?;
        writeln!(f, "gateway      {}", self.gateway)?;
        writeln!(f, "offer        {}, for `tunic gateway sync`", self.file.display())
    }
}
