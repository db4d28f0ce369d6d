//! `tunic pccs`: keeps the host able to quote through an outage of its PCCS.
//!
//! Each quote needs the PCK certificate. Intel's library caches it for at most 90 days from the
//! fetch, asks for no new one before that, and then deletes it even if none can be had. So this has
//! it fetch one each week, and puts the old one back if that fails.

pub mod cache;
pub mod settings;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tunic_attest::text::utc;
use tunic_common::{Outcome, files, print_report};
use tunic_protocol::metrics::plain;

use crate::doctor::{self, Finding, State};
use crate::process::{self, output_of};
use cache::CACHE;
use settings::Settings;

const RENEWAL: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const HELD: &str = "/var/opt/aesmd/.dcap-qcnl.held";
const AESMD_START: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(
    after_help = "It runs as root, and restarts aesmd to renew. Running nodes keep their evidence."
)]
pub struct Args {
    /// Fetch the certificate again now, as after a refresh of the PCCS [default: once it is a week old]
    #[arg(long)]
    renew: bool,
    /// Write the result for `tunic status`
    #[arg(long, value_name = "FILE", default_value = "/var/lib/tunic-pccs/metrics.prom")]
    metrics: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    detail: String,
    fix: Option<String>,
    renewed: bool,
    cached_until: Option<u64>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "only root can use aesmd's cache; run it with sudo"
        );
        let folder = self.metrics.parent().context("--metrics names no file")?;
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let lock = fs::File::open(folder)?;
        lock.lock()?;
        if Path::new(HELD).exists() {
            put_back()?;
        }

        let (mut finding, mut renewed) = (doctor::check_pccs(None), false);
        let is_old = |it: cache::Certificate| !it.fetched.elapsed().is_ok_and(|age| age < RENEWAL);
        let is_due = self.renew || cache::newest().is_some_and(is_old);
        if finding.state != State::Failed {
            renewed = is_due && Settings::read().asks_a_pccs();
            finding = if renewed { renew() } else { doctor::check_quoting() }?.unwrap_or(finding);
        }

        let (ok, cached_until) =
            (finding.state != State::Failed, cache::newest().map(|it| it.expires));
        let up =
            plain("tunic_sgx_pccs_up", "Whether the PCCS serves this host", Some(u8::from(ok)));
        let help = "Until when the host can quote without its PCCS";
        let expiry = plain("tunic_sgx_certificate_expiry_timestamp_seconds", help, cached_until);
        files::write(&self.metrics, up + &expiry)?;
        let Finding { detail, fix, .. } = finding;
        print_report(&Report { ok, detail, fix, renewed: renewed && ok, cached_until }, self.json)?;
        Ok(Outcome::of(ok))
    }
}

/// Has aesmd fetch the certificate anew. Returns what is wrong, if it cannot.
fn renew() -> Result<Option<Finding>> {
    let has_cache = Path::new(CACHE).exists();
    if has_cache {
        fs::rename(CACHE, HELD).with_context(|| format!("cannot move {CACHE}"))?;
    }
    let fault = restart_aesmd().and_then(|()| doctor::check_quoting());
    match fault {
        Ok(None) if has_cache && cache::newest().is_some() => fs::remove_dir_all(HELD)?,
        _ if has_cache => put_back()?,
        _ => {}
    }
    fault
}

fn put_back() -> Result<()> {
    fs::remove_dir_all(CACHE).ok();
    fs::rename(HELD, CACHE).with_context(|| format!("cannot put {CACHE} back"))?;
    restart_aesmd()
}

/// It holds a copy of the cache in memory.
fn restart_aesmd() -> Result<()> {
    output_of(Command::new("systemctl").args(["restart", "aesmd"]))?;
    process::wait(AESMD_START, || Ok(tunic_aesm::connect(tunic_aesm::SOCKET).ok())).map(drop)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}{}", if self.ok { "" } else { "FAIL: " }, self.detail)?;
        self.fix.iter().try_for_each(|fix| writeln!(f, "Fix: {fix}"))?;
        let what =
            if self.renewed { "The certificate is renewed, and" } else { "The certificate is" };
        match self.cached_until {
            Some(until) => writeln!(f, "{what} cached until {}.", utc(until)),
            None => writeln!(f, "No certificate is cached, so each quote needs the PCCS."),
        }
    }
}
