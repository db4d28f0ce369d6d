//! Copies the operator's files to where the enclave reads them.

use std::fs;
use std::io::ErrorKind;

use anyhow::Result;
use tunic_attest::policy::PolicyFile;
use tunic_attest::{Collateral, Policy, SignedPolicy};
use tunic_common::{files, say, text};
use tunic_protocol::layout;
use tunic_sockets_core::HOSTS;
use tunic_torrc::staged;
use tunic_web_settings::paths;

use super::folder::{CHAIN, COLLATERAL, CPU, Folder, MAX_TEXT_LEN, POLICY, TORRC};
use super::onion::STAGED_FOLDERS;
use crate::Refused;
use crate::torrc::{self, Placement, Staged, StagedText};

/// The last staged policy that the node has accepted.
const HELD_POLICY: &str = "input/held-policy.json";

impl Folder {
    /// Stages the policy, the collateral, the simulated CPU, a web server's chain and the way to
    /// the firmware. The enclave judges them.
    pub fn stage_trust(&self) -> Result<()> {
        let staged = self.policy_in(layout::POLICY).map(|policy| policy.version);
        if self.status().is_some_and(|status| Some(status.policy_version) == staged) {
            self.stage(HELD_POLICY, &fs::read(self.path(layout::POLICY))?)?;
        }
        for (what, from, to, limit) in [
            ("policy", POLICY, layout::POLICY, SignedPolicy::MAX_LEN),
            ("collateral", COLLATERAL, layout::COLLATERAL, Collateral::MAX_LEN),
            ("simulated CPU", CPU, layout::SIMULATED_CPU, MAX_TEXT_LEN),
            ("chain", CHAIN, paths::CHAIN_IN, MAX_TEXT_LEN),
        ] {
            if self.path(from).exists() {
                self.stage(to, &text::read(what, &self.path(from), limit)?)?;
            }
        }
        if !self.path(CHAIN).exists() {
            // One that was refused and then withdrawn is not offered again.
            fs::remove_file(self.path(paths::CHAIN_IN)).ok();
        }
        // Most hosts run no daemon, and a node that needs one says so.
        let endpoint = tunic_smm::endpoint::path();
        match fs::read(&endpoint) {
            Ok(json) => self.stage(layout::SMM_ENDPOINT, &json),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => {
                say!("tunic: cannot read {} ({error}); join its group", endpoint.display());
                Ok(())
            }
        }
    }

    /// Reads the torrc and the files that it names, and judges it as the enclave will.
    pub fn read_torrc(&self) -> Result<Staged> {
        self.read_torrc_under(POLICY)
    }

    /// Whether the staged policy demands a tunnel that the node has not joined.
    pub fn lacks_tunnel(&self) -> bool {
        self.policy_in(layout::POLICY).zip(self.status()).is_some_and(|(policy, status)| {
            policy.accepts_tunnel(status.setup.role, status.tunnel.as_ref()).is_err()
        })
    }

    pub(super) fn policy_in(&self, file: &str) -> Option<Policy> {
        let bytes = text::read("policy", &self.path(file), SignedPolicy::MAX_LEN).ok()?;
        PolicyFile::parse(&bytes).and_then(|file| file.dangerously_unverified_policy()).ok()
    }

    fn read_torrc_under(&self, policy_file: &str) -> Result<Staged> {
        let options = self.policy_in(policy_file).map(|it| it.tor_options).unwrap_or_default();
        let tor = self.image()?.program();
        let place =
            Placement { role: self.settings.setup.role, in_tunnel: self.tunnel()?.is_some() };
        torrc::stage(&tor, &self.path(TORRC), place, &options)?
            .map_err(|report| Refused(report.to_string()).into())
    }

    /// Stages the torrc or `web.toml`, with all that it names. The enclave reads them only when it
    /// is asked to, so whoever holds the mailbox stages them as one.
    pub fn stage_settings(&self, is_running: bool) -> Result<()> {
        if self.is_web() {
            return self.stage_web_settings(is_running);
        }
        // The enclave refuses a policy whose options do not fit, and runs under the one it holds.
        let staged = self.read_torrc().or_else(|error| {
            let held = self.path(HELD_POLICY).exists().then(|| self.read_torrc_under(HELD_POLICY));
            held.and_then(Result::ok).ok_or(error)
        })?;
        self.check_services(&staged.services)?;
        staged.notices.iter().for_each(|notice| say!("tunic: {notice}"));
        self.stage(HOSTS, staged.hosts.as_bytes())?;
        for (name, bytes) in &staged.files {
            self.stage(&format!("{}/{name}", staged::INPUT_FILES), bytes)?;
        }
        self.stage_services(&staged.services)?;
        self.stage(staged::FRONT_ENDS, &serde_json::to_vec(&staged.onion_files.front_ends)?)?;
        self.stage(staged::CLIENT_KEYS, &serde_json::to_vec(&staged.onion_files.client_keys)?)?;
        self.stage(staged::TORRC, staged.torrc.as_bytes())
    }

    /// Forgets what only earlier settings needed, now that the staged ones are in force.
    pub fn confirm_settings(&self) -> Result<()> {
        if self.is_web() {
            return Ok(());
        }
        let torrc = StagedText::parse(&fs::read(self.path(staged::TORRC))?);
        for entry in fs::read_dir(self.path(staged::INPUT_FILES))? {
            let entry = entry?;
            if !torrc.names_input(&entry.file_name().to_string_lossy()) {
                fs::remove_file(entry.path())?;
            }
        }
        self.confirm_services()
    }

    /// Runs `change`, and puts the staged settings back if it fails. They are what `tunic status`
    /// takes to be in force.
    pub(super) fn change_settings(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let names = [
            staged::AUTHORIZED_CLIENTS,
            staged::PUBLIC_SERVICES,
            staged::FRONT_ENDS,
            staged::CLIENT_KEYS,
            STAGED_FOLDERS,
            staged::TORRC,
            paths::WEB_SETTINGS,
            HOSTS,
        ];
        let earlier = names.map(|name| fs::read(self.path(name)).ok());
        let site = fs::read_link(self.path(paths::SITE)).ok();
        let Err(error) = change() else { return self.confirm_settings() };
        for (name, bytes) in names.into_iter().zip(earlier) {
            bytes.map_or(Ok(()), |bytes| self.stage(name, &bytes))?;
        }
        site.map_or(Ok(()), |site| self.link_site(&site))?;
        Err(error)
    }

    pub(super) fn stage(&self, name: &str, bytes: &[u8]) -> Result<()> {
        if fs::read(self.path(name)).is_ok_and(|staged| staged == bytes) {
            return Ok(());
        }
        match name {
            staged::CLIENT_KEYS => files::write_private(&self.path(name), bytes),
            _ => files::write(&self.path(name), bytes),
        }
    }
}
