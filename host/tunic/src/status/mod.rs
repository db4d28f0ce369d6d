//! `tunic status`: how a host's nodes are, for people and for Prometheus.
//!
//! It runs as root over folders that the nodes' users own. So it only reads, runs no program from
//! a folder, and parses what a MetricsPort says instead of passing it on.

mod alerts;
mod carriers;
mod folder;
mod history;
pub mod host;
pub mod machine;
pub mod metrics;
pub mod node;
mod report;
mod sgx;
mod thresholds;

use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use tunic_common::{Outcome, files, now, print_report};

use alerts::{Alerts, Subject};
use carriers::Carriers;
use history::{History, Past};
use host::Place;
use metrics::Metrics;
use node::Node;
use report::{Fleet, Report};
use sgx::Sgx;

const TEXTFILE: &str = "tunic.prom";
const MAX_REPORT_LEN: usize = 16 << 20;

#[derive(clap::Args)]
#[command(after_help = "Each problem has the name of its alert, and a section in runbooks.md. \
    Exit status: 0 no problem, 1 some problem, 2 could not check.")]
pub struct Args {
    /// Instances' names or homes, or nodes' folders [default: every instance in /var/lib/tunic]
    #[arg(value_name = "NODE")]
    dirs: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print nothing, and write tunic.prom for node exporter into the --state folder
    #[arg(long, conflicts_with = "json")]
    textfile: bool,
    /// Where --textfile keeps its files. Rates and lost flags are judged by its history
    #[arg(long, value_name = "DIR", default_value = "/var/lib/tunic-status")]
    state: PathBuf,
    /// Show these hosts' saved --json reports together, and check their standbys
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["dirs", "textfile"])]
    merge: Vec<PathBuf>,
    /// Lines of `NAME = NUMBER` that override alerts' thresholds [default: /etc/tunic/thresholds.toml]
    #[arg(long, value_name = "FILE")]
    thresholds: Option<PathBuf>,
    /// The --metrics file of `tunic pccs`
    #[arg(long, value_name = "FILE", default_value = "/var/lib/tunic-pccs/metrics.prom")]
    pccs: PathBuf,
    #[command(flatten)]
    carriers: Carriers,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let alerts = Alerts::load(self.thresholds.as_deref())?;
        if !self.merge.is_empty() {
            let reports = self.merge.iter().map(|path| read_report(path));
            let fleet = Fleet::new(reports.collect::<Result<_>>()?, &alerts);
            print_report(&fleet, self.json)?;
            return Ok(Outcome::of(fleet.ok));
        }

        let (now, sgx) = (now(), Sgx::probe());
        let places = if self.dirs.is_empty() { Place::installed() } else { Place::of(&self.dirs) };
        let nodes = observe(&places?, now)?;
        let mut history = History::load(&self.state);
        history.keep_only(&nodes);
        if self.textfile {
            history.collected_at = Some(now);
        }

        let mut metrics = self.carriers.observe();
        sgx.export(&mut metrics);
        let pccs = host::contents(host::open_regular(&self.pccs));
        metrics.extend(&Metrics::parse_only("tunic_sgx_", &String::from_utf8_lossy(&pccs)), |_| {});
        if let Some(at) = history.collected_at {
            metrics.gauge("tunic_status_timestamp_seconds", "When this was collected", &[], at);
        }
        let mut rows = Vec::new();
        for node in &nodes {
            let mut exports = Metrics::default();
            node.export(&mut exports);
            let past = history.record(node, &exports, &alerts, now);
            let subject = Subject { metrics: &exports, past, fault: &node.fault, now };
            rows.push(node.row(alerts.of_node(&subject)));
            metrics.extend(&exports, |_| {});
        }

        if self.textfile {
            fs::create_dir_all(&self.state)
                .with_context(|| format!("cannot make {}", self.state.display()))?;
            files::write(&self.state.join(TEXTFILE), metrics.to_string())?;
            return history.save(&self.state).map(|()| Outcome::Fine);
        }

        let (past, fault) = (&Past::default(), &sgx.missing().join(", "));
        let problems = alerts.of_host(&Subject { metrics: &metrics, past, fault, now });
        let is_gateway = metrics.sum("tunic_gateway_sync_timestamp_seconds").is_some();
        let report = Report::new(host::name(), sgx, is_gateway, rows, problems);
        print_report(&report, self.json)?;
        Ok(Outcome::of(report.ok))
    }
}

/// Looks at all nodes at once, so that several which hang cost one time-out.
fn observe(places: &[Place], now: u64) -> Result<Vec<Node>> {
    thread::scope(|scope| {
        let look = |place| scope.spawn(move || Node::observe(place, now));
        let looking: Vec<_> = places.iter().map(look).collect();
        looking.into_iter().map(|it| it.join().map_err(|_| anyhow!("a check crashed"))?).collect()
    })
}

fn read_report(path: &Path) -> Result<Report> {
    serde_json::from_slice(&files::read("report", path, MAX_REPORT_LEN)?).with_context(|| {
        format!("{} is not what `tunic status --json` prints on a host", path.display())
    })
}
