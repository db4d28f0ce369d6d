//! A node's state on the host's disk: the sealed record, and the files that it names.
//!
//! Opening reads and checks everything before it writes anything. A change becomes real when the
//! record is renamed into place, and what the record no longer names is then removed.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tunic_attest::crypto::sha256;
use tunic_attest::platform::{birth, own_model};
use tunic_attest::seal::{seal, unseal};
use tunic_attest::{Hex, Origin, Passphrase, Platform, Role};
use tunic_protocol::mailbox::Setup;
use tunic_protocol::{Files, PlatformKind, Secret, Stage, layout};

use crate::data::Data;
use crate::passphrase::{self, Lock};
use crate::platform::set_data_key;
use crate::record::new_folder_name;
use crate::{Program, Record, files};

const RESTORE: &str = "restore the node's folder from a backup, or promote its standby";

/// A node's state. A program can only read it.
pub struct Vault<P: Program> {
    /// The node's folder.
    pub folder: PathBuf,
    pub(crate) kind: PlatformKind,
    /// The CPU.
    pub platform: Arc<dyn Platform>,
    pub(crate) data: Data,
    record: Record<P::Confined>,
    /// In their locked form, while they are locked.
    keys: Files,
    lock: Option<Lock>,
}

impl<P: Program> Vault<P> {
    /// Opens the state in `folder`. With `setup`, makes it if there is none. Returns notices too.
    pub fn open(
        folder: &Path,
        kind: PlatformKind,
        platform: Arc<dyn Platform>,
        setup: Option<Setup>,
    ) -> Result<(Self, Vec<String>)> {
        let blob = files::read(&folder.join(layout::RECORD), files::SMALL)?;
        let unsealed = blob.map(|blob| unseal(&*platform, &blob)).transpose()?;
        let record: Record<P::Confined> = match &unsealed {
            Some(unsealed) => Record::parse(&unsealed.plaintext)?,
            None => Record::new(require_new(folder, setup)?, own_model(&*platform)?),
        };
        let Setup { role, root } = record.setup;
        ensure!(
            setup.is_none_or(|setup| setup == record.setup),
            "this node has the role {role} and the policy root {root} for life; use a new folder"
        );
        set_data_key(kind, &record.data_key)?;

        let (data, keys) = (Self::data_of(folder, &record), Files::new());
        let mut vault =
            Self { folder: folder.into(), kind, platform, data, record, keys, lock: None };
        let Some(unsealed) = unsealed else {
            return vault.write_record(&vault.record).map(|()| (vault, Vec::new()));
        };
        vault.keys = vault.read_keys()?;

        let mut notices = vault.data.load();
        vault.sweep();
        if let Some(earlier) = unsealed.raised_from {
            let console_key = vault.record.console_key()?.public();
            let had_tunnel_key = vault.record.tunnel_key.is_some();
            vault.leave_behind(earlier.cpu_svn)?;
            notices.push(format!("The CPU's security version has risen. {}", P::ON_NEW_MICROCODE));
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
            (self.record.clone(), self.keys.clone(), self.data.lasting()?);
        P::retire_confined(&mut record.confined, P::Handed::default());
        record.receive_seed = Secret::random::<32>();
        record.console_seed = Secret::random::<32>();
        let of_tunnel = record.tunnel_key.as_mut().map(|key| &mut key.origin);
        for origin in record.origin.iter_mut().chain(of_tunnel) {
            origin.was_on(record.model, earlier);
        }
        self.install(record, keys, &data)
    }

    fn data_of(folder: &Path, record: &Record<P::Confined>) -> Data {
        Data::new(P::NAME, P::DATA, folder.join(layout::SEALED).join(&record.data_folder))
    }

    /// The origin of a key that is made now.
    pub(crate) fn birth(&self, policy_version: u64) -> Result<Origin> {
        Ok(birth(&*self.platform, self.record.model, policy_version)?)
    }

    /// The committed record.
    pub fn record(&self) -> &Record<P::Confined> {
        &self.record
    }

    /// The node's role.
    pub fn role(&self) -> Role {
        self.record.setup.role
    }

    /// The committed lasting keys.
    pub fn keys(&self) -> &Files {
        &self.keys
    }

    /// Whether the keys cannot be read now.
    pub fn is_locked(&self) -> bool {
        passphrase::is_locked(&self.keys)
    }

    /// Returns whether the passphrase is the right one. Keys of version 1 are then locked anew.
    pub(crate) fn unlock(&mut self, passphrase: &[u8]) -> Result<bool> {
        let Some((lock, keys)) = Lock::open(&self.keys, passphrase)? else { return Ok(false) };
        let is_outdated = passphrase::is_version_1(&self.keys);
        (self.lock, self.keys) = (Some(lock), keys);
        if is_outdated {
            self.finish(self.record.clone(), self.keys.clone(), true)?;
        }
        Ok(true)
    }

    /// Commits the keys, which must be readable, under `lock`.
    pub(crate) fn set_lock(&mut self, lock: Lock) -> Result<()> {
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
    pub(crate) fn as_stored(&self, keys: &Files) -> Result<Files> {
        match &self.lock {
            _ if passphrase::is_locked(keys) => Ok(keys.clone()),
            Some(lock) => lock.close(keys),
            None if self.is_locked() => bail!("these keys lack this node's passphrase"),
            None => Ok(keys.clone()),
        }
    }

    /// Where the program keeps its data, which is in memory.
    pub fn data_folder(&self) -> PathBuf {
        self.work_folder().join("data")
    }

    /// Where the program keeps its copies, in memory.
    pub fn work_folder(&self) -> PathBuf {
        self.folder.join(layout::WORK)
    }

    /// Commits a change to the record alone.
    pub fn update(&mut self, change: impl FnOnce(&mut Record<P::Confined>)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        self.commit(record, self.keys.clone())
    }

    /// Commits a record together with a set of keys.
    pub(crate) fn commit(&mut self, record: Record<P::Confined>, keys: Files) -> Result<()> {
        // The data may say when a key was made. With older data, the program would replace it again.
        self.data.save_lasting()?;
        let rewrite = keys != self.keys;
        self.finish(record, keys, rewrite)
    }

    /// Commits a whole new state, under a new data key.
    pub(crate) fn install(
        &mut self,
        mut record: Record<P::Confined>,
        keys: Files,
        data: &Files,
    ) -> Result<()> {
        record.data_key = Secret::random::<16>();
        record.data_folder = new_folder_name("data");
        set_data_key(self.kind, &record.data_key)?;
        let mut saved = Self::data_of(&self.folder, &record);
        saved.write_snapshot(data.clone())?;
        self.finish(record, keys, true)?;
        self.data = saved;
        Ok(())
    }

    fn finish(
        &mut self,
        mut record: Record<P::Confined>,
        keys: Files,
        rewrite_keys: bool,
    ) -> Result<()> {
        if rewrite_keys {
            let stored = self.as_stored(&keys)?;
            record.key_folder = new_folder_name("keys");
            record.key_digests =
                stored.iter().map(|(name, key)| (name.clone(), Hex(sha256(&[key])))).collect();
            files::write_all(&self.sealed(&record.key_folder), &stored)?;
        }
        self.write_record(&record)?;
        (self.record, self.keys) = (record, keys);
        self.sweep();
        Ok(())
    }

    fn write_record(&self, record: &Record<P::Confined>) -> Result<()> {
        let plaintext = Secret::from(serde_json::to_vec(record)?);
        files::replace(&self.folder.join(layout::RECORD), &seal(&*self.platform, &plaintext)?)
    }

    fn sealed(&self, name: &str) -> PathBuf {
        self.folder.join(layout::SEALED).join(name)
    }

    fn read_keys(&self) -> Result<Files> {
        let read = |(name, digest): (&String, &Hex<32>)| {
            let name_in_mount = format!("{}/{name}", self.record.key_folder);
            let problem = match files::read(&self.sealed(&name_in_mount), files::SMALL) {
                Ok(Some(key)) if sha256(&[&key]) == digest.0 => return Ok((name.clone(), key)),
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

/// The `setup` for a folder without a record. The record is the first thing that a node writes, so
/// nothing is ever there without it.
fn require_new(folder: &Path, setup: Option<Setup>) -> Result<Setup> {
    let (record, sealed) = (layout::RECORD, layout::SEALED);
    ensure!(
        fs::read_dir(folder.join(sealed))?.next().is_none(),
        "{record} is missing, so the keys in {sealed}/ cannot be opened; {RESTORE}"
    );
    setup.context(
        "there is no sealed record; restore the folder, or `tunic init` a node in a new one",
    )
}
