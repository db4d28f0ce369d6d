//! Remembers which of the interface's peers are ours, and the evidence that each was admitted on.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use tunic_attest::{Measurement, TunnelKey};
use tunic_common::{files, text};

use crate::config::Config;
use crate::interface::Interface;
use crate::plan::{Action, Plan};

const MAX_LEN: usize = 256 << 20;

/// Why a key is a peer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admission {
    pub node: String,
    pub measurement: Measurement,
    pub evidence: String,
}

pub type Peers = BTreeMap<TunnelKey, Admission>;

/// Each peer that may be ours. `None` for one that is on its way out.
pub type Owned = BTreeMap<TunnelKey, Option<Admission>>;

pub struct State {
    pub peers: Owned,
    file: PathBuf,
    _lock: Option<File>,
}

impl State {
    /// Waits for any other sync of the interface to end, unless it is only to look.
    pub fn open(config: &Config, only_to_look: bool) -> Result<Self> {
        let path = |suffix| config.state.join(format!("{}.{suffix}", config.interface));
        let lock = || -> std::io::Result<File> {
            fs::create_dir_all(&config.state)?;
            let lock = File::create(path("lock"))?;
            flock(&lock, FlockOperation::LockExclusive)?;
            Ok(lock)
        };
        let lock = (!only_to_look).then(lock).transpose().with_context(|| {
            format!("cannot write in {}; name another folder as `state`", config.state.display())
        })?;

        let file = path("json");
        let peers = match file.try_exists()? {
            false => Owned::new(),
            true => {
                text::parse_json(&files::read("state", &file, MAX_LEN)?).with_context(|| {
                    format!("{} is damaged; delete it, and restart the interface", file.display())
                })?
            }
        };
        Ok(Self { peers, file, _lock: lock })
    }

    /// Makes the plan's changes. The file names every peer of ours at every moment, so after a
    /// kill the next sync finishes the work.
    pub fn apply(mut self, plan: &Plan, interface: &Interface) -> Result<()> {
        let kept: Owned = plan.peers().into_iter().map(|(key, why)| (key, Some(why))).collect();
        let leaving = plan.changes.iter().map(|change| (change.key, None));
        self.save(leaving.chain(kept.clone()).collect())?;
        for change in &plan.changes {
            match change.action {
                Action::Remove => interface.remove(change.key)?,
                Action::Add | Action::Update => interface.set(change.key, &change.addresses)?,
                Action::Reset => {
                    interface.remove(change.key)?;
                    interface.set(change.key, &change.addresses)?;
                }
            }
        }
        self.save(kept)
    }

    fn save(&mut self, peers: Owned) -> Result<()> {
        if peers != self.peers {
            files::write(&self.file, serde_json::to_string_pretty(&peers)?)?;
            self.peers = peers;
        }
        Ok(())
    }
}
