//! `policy publish`: a policy and the records of its releases, as files for any web server.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tunic_attest::{Measurement, PolicyRoot, SignedPolicy};
use tunic_common::{Outcome, files, now, print_report};
use tunic_trust::SIMULATED;

use super::follow::{Source, check_succession};
use crate::record::Record;

const POLICY: &str = "policy.json";
const RECORDS: &str = "records";

/// The options of `policy publish`.
#[derive(Debug, clap::Args)]
pub struct Publish {
    /// The signed policy
    policy: PathBuf,
    /// The folder that your web server serves
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// The record of a release that the policy lists, from `make release`; repeat for more
    #[arg(long, value_name = "FILE")]
    record: Vec<PathBuf>,
    /// Publish even if a listed build has no record, so that nobody can rebuild it
    #[arg(long)]
    without_records: bool,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
pub(super) struct Report {
    root: PolicyRoot,
    version: u64,
    simulated: bool,
    files: Vec<PathBuf>,
    without_record: Vec<Measurement>,
}

impl Publish {
    /// For a version whose only new builds are those of `record`. One that lacks a record was
    /// listed before, and is only named.
    pub(super) fn amended(policy: &Path, to: &Path, record: Option<&Path>) -> Self {
        let record = record.into_iter().map(Into::into).collect();
        Self { policy: policy.into(), to: to.into(), record, without_records: true, json: false }
    }

    pub(super) fn run(self) -> Result<Outcome> {
        let report = self.publish().context("nothing was published")?;
        print_report(&report, self.json)?;
        Ok(Outcome::Fine)
    }

    pub(super) fn publish(&self) -> Result<Report> {
        let (file, policy) = super::load(&self.policy)?;
        let root = file.root();
        let signed = SignedPolicy::verify(&tunic_signing::to_bytes(&file), &root)?;
        policy.check_fresh(now())?;
        let (published, records) = (self.to.join(POLICY), self.to.join(RECORDS));
        if let Some(held) = (Source { root, address: String::new() }).held(&published)? {
            check_succession(&signed, &held).context("its followers would refuse this policy")?;
        }
        let has_key = self.to.join("signer.key").exists();
        ensure!(!has_key, "{} holds a signer's key; choose a folder of its own", self.to.display());

        let listed = policy.programs.keys().flat_map(|program| policy.builds(program, now()));
        let listed: Vec<_> = listed.collect();
        let mut new = Vec::new();
        for path in &self.record {
            let Record { bytes, tor, web, tls, .. } = Record::read(path)?;
            let before = new.len();
            let builds =
                [tor].into_iter().chain(web).chain(tls).filter(|build| listed.contains(build));
            new.extend(builds.map(|build| (records.join(build.to_string()), bytes.clone())));
            ensure!(
                new.len() > before,
                "{} is of the build {tor}, which the policy does not accept; list it and sign, \
                 or leave the record out",
                path.display()
            );
        }
        let lacks_record = |build: &Measurement| {
            let path = records.join(build.to_string());
            !path.exists() && new.iter().all(|it| it.0 != path)
        };
        let without_record: Vec<_> = listed.into_iter().filter(lacks_record).collect();
        if let Some(build) = without_record.first().filter(|_| !self.without_records) {
            anyhow::bail!(
                "the build {build} has no record, so nobody could rebuild it; give it with \
                 --record, or pass --without-records"
            );
        }

        // Last, so that no reader finds a policy without its records.
        new.push((published, signed.as_bytes().into()));
        fs::create_dir_all(&records)
            .with_context(|| format!("cannot make {}", records.display()))?;
        new.iter().try_for_each(|(path, bytes)| files::write(path, bytes))?;
        let files = new.into_iter().map(|(path, _)| path).collect();
        let (version, simulated) = (policy.version, policy.is_simulated());
        Ok(Report { root, version, simulated, files, without_record })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.simulated {
            writeln!(f, "{SIMULATED}")?;
        }
        writeln!(f, "Published version {}:", self.version)?;
        self.files.iter().try_for_each(|file| writeln!(f, "  {}", file.display()))?;
        for build in &self.without_record {
            writeln!(f, "The build {build} has no record.")?;
        }
        writeln!(
            f,
            "Serve that folder. People follow it as {}@https://HOST/PATH/{POLICY}",
            self.root
        )
    }
}
