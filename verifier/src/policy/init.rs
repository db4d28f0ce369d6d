//! `policy init`: from nothing to a root.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tunic_attest::{Ed25519Key, Measurement, Policy};
use tunic_common::{Outcome, files, now, print_report, say, text};
use tunic_signing::{Drafting, check_sense, key_set, unsigned};
use tunic_trust::ROOT_VARIABLE;

use super::passphrase::Passphrase;
use super::show::Report;
use super::{DAY, LIFETIME_DAYS, draft, keys, save};

/// The options of `policy init`.
#[derive(Debug, clap::Args)]
pub struct Init {
    /// The folder for signer.key, policy.toml (the draft) and policy.json (signed)
    dir: PathBuf,
    /// Accept this build, as `tunic measure` prints it; repeat for more
    #[arg(long, value_name = "HEX")]
    measurement: Vec<Measurement>,
    /// The program that those builds are of
    #[arg(long, value_name = "NAME", default_value = "tor")]
    program: String,
    /// Days until the policy expires
    #[arg(long, default_value_t = LIFETIME_DAYS, value_parser = clap::value_parser!(u64).range(1..=36_500))]
    days: u64,
    /// Sign with this key instead of making one
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    protection: keys::Protection,
    /// Another signer's public key; repeat for more
    #[arg(long, value_name = "HEX", requires = "threshold")]
    signer: Vec<Ed25519Key>,
    /// How many signers must sign [default: 1]
    #[arg(long, value_name = "K")]
    threshold: Option<u8>,
    /// Trust this folder's SIMULATED vendor instead of Intel
    #[arg(long, value_name = "DIR")]
    simulated_vendor: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Init {
    pub(super) fn run(self) -> Result<Outcome> {
        let [key_path, draft_path, policy_path] =
            ["signer.key", "policy.toml", "policy.json"].map(|name| self.dir.join(name));
        for path in [&draft_path, &policy_path] {
            let fix = "change a policy with `tunic policy sign`, or choose another folder";
            ensure!(!path.exists(), "{} exists; {fix}", path.display());
        }
        let issued = now();
        let mut policy = Policy::new(1, issued, issued + self.days * DAY);
        self.measurement.iter().for_each(|build| policy.accept(&self.program, *build));
        if let Some(dir) = &self.simulated_vendor {
            policy.set_simulated_root(simulated_root(dir)?);
        }
        check_sense(&policy)?;
        let set_with =
            |own| key_set(self.threshold.unwrap_or(1), [&self.signer[..], &[own]].concat());
        // Tried with a stand-in first, so that a bad threshold leaves no key behind.
        set_with(Ed25519Key([0; 32]))?;

        let dir = &self.dir;
        std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let key = match &self.key {
            Some(path) => {
                let given = self.protection.passphrase_file.as_deref().map(Passphrase::read);
                keys::load(path, given.transpose()?.as_slice())?
            }
            None => keys::create(&key_path, &self.protection)?.0,
        };
        let mut file = unsigned(vec![set_with(key.public())?], &policy);
        key.sign(&mut file);
        files::write(&draft_path, draft::render(&policy))?;
        save(&policy_path, &file)?;

        print_report(&Report::new(&file, policy, None), self.json)?;
        say!(
            "Wrote {}. To change it, edit {} and run `tunic policy sign --draft`.\n\
             To verify under it without --root: export {ROOT_VARIABLE}={}",
            policy_path.display(),
            draft_path.display(),
            file.root()
        );
        Ok(Outcome::Fine)
    }
}

/// The root certificate in a simulated vendor's folder.
pub fn simulated_root(dir: &Path) -> Result<Vec<u8>> {
    #[derive(Deserialize)]
    struct Vendor {
        root: Root,
    }
    #[derive(Deserialize)]
    struct Root {
        #[serde(with = "hex")]
        certificate: Vec<u8>,
    }
    let path = dir.join("vendor.json");
    let vendor = text::read("file", &path, 1 << 20).and_then(|json| text::parse_json(&json));
    let vendor: Vendor = vendor.with_context(|| {
        format!("no vendor at {}; make one with `tunic simulate vendor`", path.display())
    })?;
    Ok(vendor.root.certificate)
}
