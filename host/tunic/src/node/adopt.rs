//! Brings the operator's torrc into a node's folder, with its meaning kept.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tunic_attest::Role;
use tunic_common::{files, say};
use tunic_torrc::PROGRAM;
use tunic_torrc::keys::OB_CONFIG;
use tunic_verifier::tor::onion::ClientKey;

use super::folder::{Folder, MAX_TEXT_LEN, NewNode, TORRC};
use crate::Refused;
use crate::image::Image;
use crate::torrc::{CLIENTS, Relocated, Service, relocate, role_of};

impl NewNode {
    /// The tor that reads it, and the torrc that a new node in `dir` would have, if any.
    pub fn torrc_for(&self, dir: &Path) -> Result<Option<(PathBuf, PathBuf)>> {
        let own = Some(dir.join(TORRC)).filter(|torrc| torrc.exists());
        let Some(torrc) = self.torrc.clone().or(own) else { return Ok(None) };
        Ok(Some((Image::find_for(PROGRAM, self.image.as_deref())?.program(), torrc)))
    }

    /// The role that this torrc describes. One that names no service fits any.
    pub fn role_in_torrc(&self, dir: &Path) -> Result<Option<Role>> {
        let role = self.torrc_for(dir)?.map(|(tor, torrc)| role_of(&tor, &torrc)).transpose()?;
        Ok(role.filter(|role| *role != Role::Client))
    }

    /// Refuses to fix for life a role in which the node could not run its torrc.
    pub fn require_fits(&self, dir: &Path, role: Role) -> Result<()> {
        let has_torrc = !matches!(role, Role::Web | Role::Tls);
        let described = if has_torrc { self.role_in_torrc(dir)? } else { None };
        let described = described.unwrap_or(role);
        let fix = match (role, described) {
            (Role::Bridge, Role::Relay) => "a bridge stays unlisted only with BridgeRelay 1".into(),
            _ => format!("give --role {described}, or another torrc"),
        };
        let message = format!(
            "the torrc describes the {described} role, not {role}, and a node keeps its role for \
             life; {fix}"
        );
        ensure!(described == role, Refused(message));
        Ok(())
    }
}

impl Folder {
    /// Copies the torrc in `from`. What another node keeps in its own folder is copied along, as
    /// that folder may be deleted once this node has taken over.
    pub(super) fn copy_torrc(&self, from: &Path) -> Result<()> {
        let bytes = files::read("torrc", from, MAX_TEXT_LEN)?;
        let real = from.canonicalize().unwrap_or(from.into());
        let source = real.parent().unwrap_or(&real);
        if self.is_web() || source == self.path("").canonicalize()? || !real.is_file() {
            return files::write(&self.path(TORRC), bytes);
        }
        let Relocated { text, inlined, kept } =
            relocate(&self.image()?.program(), from, Folder::exists(source))?;
        for path in kept {
            let (from, to) = (source.join(&path), self.path("").join(&path));
            copy_named(&from, &to).with_context(|| format!("cannot copy {}", from.display()))?;
        }
        files::write(&self.path(TORRC), text.unwrap_or(bytes))?;
        for pattern in inlined {
            let torrc = self.path(TORRC);
            say!("tunic: {} holds the content of {pattern:?}; edit it there", torrc.display());
        }
        Ok(())
    }
}

/// Copies an input, a client's keys, or a service's clients and front ends. A service's old secret
/// key stays behind, and so does the word that the service is public, which a standby would
/// hold on to after it has been taken back.
fn copy_named(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        return files::write(to, fs::read(from)?);
    }
    if !from.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(to)?;
    for (file, key) in ClientKey::read_all(from)? {
        files::write_private(&to.join(file.file_name().unwrap_or_default()), key.line())?;
    }
    copy_named(&from.join(OB_CONFIG), &to.join(OB_CONFIG))?;
    for name in Service::read(from)?.clients.keys() {
        copy_named(&from.join(CLIENTS).join(name), &to.join(CLIENTS).join(name))?;
    }
    Ok(())
}
