//! What the commands share that make the next version without a draft.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tunic_attest::{Policy, SignedPolicy};
use tunic_common::{Outcome, files, now, say};
use tunic_signing::{check_sense, to_bytes, unsigned};

use super::draft;
use super::publish::Publish;
use super::show::Report;
use super::sign::Common;

#[derive(Debug, clap::Args)]
pub(super) struct Amend {
    #[command(flatten)]
    common: Common,
    /// Then publish it in this folder, as `tunic policy publish` does, if no signature is missing
    #[arg(long, value_name = "DIR")]
    publish: Option<PathBuf>,
}

impl Amend {
    /// Signs the next version. `edit` changes the terms in force at the time that it is given, and
    /// returns what remains to do. `record` is that of a build which it lists.
    pub(super) fn sign(
        &self,
        record: Option<&Path>,
        edit: impl FnOnce(&mut Policy, u64) -> Result<Vec<String>>,
    ) -> Result<Outcome> {
        let (file, held) = self.common.load()?;
        // A version that is still going round may yet come into force, with other terms.
        SignedPolicy::verify(&to_bytes(&file), &file.root()).context(
            "a change starts from a fully signed policy; to join one, run `tunic policy sign`",
        )?;
        let (mut next, now) = (held.clone(), now());
        let steps = edit(&mut next, now)?;
        (next.version, next.issued) = (held.version.saturating_add(1), now);
        next.programs.retain(|_, releases| !releases.is_empty());
        check_sense(&next).context("the policy has expired; run `tunic policy renew` first")?;

        let changes = self.common.changes(&held, &next)?;
        let file = self.common.finish_with(unsigned(file.key_sets, &next), |file, root| {
            Report::new(file, next.clone(), root).with_changes(changes).with_next_steps(steps)
        })?;
        let (draft, in_place) = self.common.draft();
        if draft.exists() && !(in_place && update_draft(&draft, &held, &next)?) {
            say!(
                "{} lacks this change. Start the next from `tunic policy show --draft`.",
                draft.display()
            );
        }
        let Some(folder) = &self.publish else { return Ok(Outcome::Fine) };
        if SignedPolicy::verify(&to_bytes(&file), &file.root()).is_ok() {
            let report = Publish::amended(self.common.out(), folder, record).publish().context(
                "the policy is signed, but not published; go on with `tunic policy publish`",
            )?;
            say!("{}", report.to_string().trim_end());
        } else {
            say!("Nothing is published yet. The last signer runs `tunic policy publish`.");
        }
        Ok(Outcome::Fine)
    }
}

/// Keeps the next edit from undoing the change. A draft with edits that are not signed is left
/// alone, and one with a person's comments or layout is kept as a backup.
fn update_draft(path: &Path, held: &Policy, next: &Policy) -> Result<bool> {
    let Ok(text) = files::read("draft", path, SignedPolicy::MAX_LEN) else { return Ok(false) };
    if !draft::says(&text, held) {
        return Ok(false);
    }
    if text != draft::render(held).as_bytes() {
        let backup = path.with_extension(format!("v{}.toml", held.version));
        files::write(&backup, text)?;
        say!("The earlier draft is now {}.", backup.display());
    }
    files::write(path, draft::render(next))?;
    Ok(true)
}
