//! A node's state on the host's disk: the sealed record, and the files that it names.
//!
//! Opening reads and checks everything before it writes anything. A change becomes real when the
//! record is renamed into place, and what the record no longer names is then removed.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tunic_attest::platform::{birth, own_model};
use tunic_attest::seal::{seal, unseal};
use tunic_attest::{Hex, Origin, Passphrase, Platform, Role};

use crate::data::Data;
use crate::files::{self, Files, Secret};
use crate::lock::{self, Lock};
use crate::mailbox::Setup;
use crate::platform::PlatformKind;
use crate::record::{Record, new_folder_name};
use crate::{Stage, layout};

const RESTORE: &str = "restore the node's folder from a backup, or promote its standby";

pub struct Vault {
    pub folder: PathBuf,
    pub kind: PlatformKind,
    pub platform: Arc<dyn Platform>,
    pub data: Data,
    record: Record,
    /// In their locked form, while they are locked.
    keys: Files,
    lock: Option<Lock>,
}

impl Vault {
    /// Opens the state in `folder`. With `setup`, makes it if there is none. Returns notices too.
    pub fn open(
        folder: &Path,
        kind: PlatformKind,
        platform: Arc<dyn Platform>,
        setup: Option<Setup>,
    ) -> Result<(Self, Vec<String>)> {
        let Some(blob) = files::read(&folder.join(layout::RECORD), files::SMALL)? else {
            return Ok((Self::create(folder, kind, platform, setup)?, Vec::new()));
        };
        let unsealed = unseal(&*platform, &blob)?;
        let record = Record::parse(&unsealed.plaintext)?;
        let Setup { role, root } = record.setup;
        ensure!(
            setup.is_none_or(|setup| setup == record.setup),
            "this node has the role {role} and the policy root {root} for life; use a new folder"
        );
        kind.set_data_key(&record.data_key)?;

        let mut vault = Self::without_keys(folder, kind, platform, record);
        vault.keys = vault.read_keys()?;

        let mut notices = vault.data.load();
        vault.sweep();
        if let Some(earlier) = unsealed.raised_from {
            let console_key = vault.record.console_key()?.public();
            let had_tunnel_key = vault.record.tunnel_key.is_some();
            vault.leave_behind(earlier.cpu_svn)?;
            let outcome = match role {
                Role::Web => {
                    "The TLS key is kept: if the old version could leak it, make a new node and \
                     revoke the certificate. The data key is replaced."
                }
                _ => "The identity is kept; the data, onion and signing keys are replaced.",
            };
            notices.push(format!("The CPU's security version has risen. {outcome}"));
            notices.push(format!(
                "So is the console key. If the machine's owner has allowed the old one, they must \
                 run `tunic smm revoke {console_key}`."
            ));
            notices.extend(had_tunnel_key.then(|| {
                "The tunnel key is kept, as the gateway knows no other. To replace it, stop the \
                 node, and take the offer from `tunic tunnel` to the gateway."
                    .into()
            }));
        }
        Ok((vault, notices))
    }

    /// Replaces all that the CPU's `earlier` security version could have leaked, except the
    /// identity and the tunnel key. That version could also have forged the record, so their
    /// origins admit to it.
    fn leave_behind(&mut self, earlier: Hex<16>) -> Result<()> {
        let (mut record, keys, data) =
            (self.record.clone(), self.keys.clone(), self.lasting_data()?);
        record.confined.retire_current();
        record.receive_seed = Secret::random(32)?;
        record.console_seed = Secret::random(32)?;
        let of_tunnel = record.tunnel_key.as_mut().map(|key| &mut key.origin);
        for origin in record.origin.iter_mut().chain(of_tunnel) {
            origin.was_on(record.model, earlier);
        }
        self.install(record, keys, &data)
    }

    fn create(
        folder: &Path,
        kind: PlatformKind,
        platform: Arc<dyn Platform>,
        setup: Option<Setup>,
    ) -> Result<Self> {
        // The record is the first thing that a node writes, so nothing is ever there without it.
        ensure!(
            fs::read_dir(folder.join(layout::SEALED))?.next().is_none(),
            "{} is missing, so the keys in {}/ cannot be opened; {RESTORE}",
            layout::RECORD,
            layout::SEALED
        );
        let setup = setup.context(
            "there is no sealed record; restore the folder, or `tunic init` a node in a new one",
        )?;
        let record = Record::new(setup, own_model(&*platform)?)?;
        kind.set_data_key(&record.data_key)?;
        let vault = Self::without_keys(folder, kind, platform, record);
        vault.write_record(&vault.record)?;
        Ok(vault)
    }

    fn without_keys(
        folder: &Path,
        kind: PlatformKind,
        platform: Arc<dyn Platform>,
        record: Record,
    ) -> Self {
        let data = Data::new(folder.join(layout::SEALED).join(&record.data_folder));
        Self { folder: folder.into(), kind, platform, data, record, keys: Files::new(), lock: None }
    }

    /// The origin of a key that is made now.
    pub fn birth(&self, policy_version: u64) -> Result<Origin> {
        Ok(birth(&*self.platform, self.record.model, policy_version)?)
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn keys(&self) -> &Files {
        &self.keys
    }

    /// Whether the keys cannot be read now.
    pub fn is_locked(&self) -> bool {
        lock::is_locked(&self.keys)
    }

    /// Returns whether the passphrase is the right one.
    pub fn unlock(&mut self, passphrase: &[u8]) -> Result<bool> {
        let Some((lock, keys)) = Lock::open(&self.keys, passphrase)? else { return Ok(false) };
        (self.lock, self.keys) = (Some(lock), keys);
        Ok(true)
    }

    /// Commits the keys, which must be readable, under `lock`.
    pub fn set_lock(&mut self, lock: Lock) -> Result<()> {
        let mut record = self.record.clone();
        let is_unborn = record.stage == Stage::Unborn;
        record.passphrase.get_or_insert(if is_unborn {
            Passphrase::SinceBirth
        } else {
            Passphrase::SetLater
        });
        self.lock = Some(lock);
        self.finish(record, self.keys.clone(), true)
    }

    /// `keys` as they may leave the enclave's memory. No change takes a lock off.
    pub fn as_stored(&self, keys: &Files) -> Result<Files> {
        match &self.lock {
            _ if lock::is_locked(keys) => Ok(keys.clone()),
            Some(lock) => lock.close(keys),
            None if self.is_locked() => bail!("these keys lack this node's passphrase"),
            None => Ok(keys.clone()),
        }
    }

    /// tor's data directory, which is in memory.
    pub fn data_folder(&self) -> PathBuf {
        self.folder.join(layout::WORK).join("data")
    }

    /// The files of the data directory that tor cannot download again.
    pub fn lasting_data(&self) -> Result<Files> {
        self.data.lasting()
    }

    /// Commits a change to the record alone.
    pub fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        self.commit(record, self.keys.clone())
    }

    /// Commits a record together with a set of keys.
    pub fn commit(&mut self, record: Record, keys: Files) -> Result<()> {
        // The state says when the onion key was made. With an older one, tor would replace it again.
        self.data.save_lasting()?;
        let rewrite = keys != self.keys;
        self.finish(record, keys, rewrite)
    }

    /// Commits a whole new state, under a new data key.
    pub fn install(&mut self, mut record: Record, keys: Files, data: &Files) -> Result<()> {
        record.data_key = Secret::random(16)?;
        record.data_folder = new_folder_name("data")?;
        self.kind.set_data_key(&record.data_key)?;
        let mut saved = Data::new(self.sealed(&record.data_folder));
        saved.write_snapshot(data.clone())?;
        self.finish(record, keys, true)?;
        self.data = saved;
        Ok(())
    }

    fn finish(&mut self, mut record: Record, keys: Files, rewrite_keys: bool) -> Result<()> {
        if rewrite_keys {
            let stored = self.as_stored(&keys)?;
            record.key_folder = new_folder_name("keys")?;
            record.key_digests =
                stored.iter().map(|(name, key)| (name.clone(), files::sha256(key))).collect();
            files::write_all(&self.sealed(&record.key_folder), &stored)?;
        }
        self.write_record(&record)?;
        (self.record, self.keys) = (record, keys);
        self.sweep();
        Ok(())
    }

    fn write_record(&self, record: &Record) -> Result<()> {
        let plaintext = Secret::from(serde_json::to_vec(record)?);
        files::replace(&self.folder.join(layout::RECORD), &seal(&*self.platform, &plaintext)?)
    }

    fn sealed(&self, name: &str) -> PathBuf {
        self.folder.join(layout::SEALED).join(name)
    }

    fn read_keys(&self) -> Result<Files> {
        let read = |(name, digest): (&String, _)| {
            let name_in_mount = format!("{}/{name}", self.record.key_folder);
            let problem = match files::read(&self.sealed(&name_in_mount), files::SMALL) {
                Ok(Some(key)) if &files::sha256(&key) == digest => return Ok((name.clone(), key)),
                Ok(None) => "missing",
                _ => "damaged",
            };
            bail!("the key file {}/{name_in_mount} is {problem}; {RESTORE}", layout::SEALED)
        };
        self.record.key_digests.iter().map(read).collect()
    }

    /// Removes earlier states, and later ones that were never committed.
    fn sweep(&self) {
        let current = [&self.record.key_folder, &self.record.data_folder].map(|n| self.sealed(n));
        for entry in fs::read_dir(self.folder.join(layout::SEALED)).into_iter().flatten().flatten()
        {
            if !current.contains(&entry.path()) {
                files::remove(&entry.path());
            }
        }
    }
}
