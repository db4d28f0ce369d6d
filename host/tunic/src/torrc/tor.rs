//! Asks tor how it reads a text. Neither question makes it open a listener or join a network.

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use tunic_torrc::Entry;

/// The entries of one text. tor follows no `%include` here.
pub fn entries(tor: &Path, text: &[u8]) -> Result<Vec<Entry>> {
    let mut input = tempfile::tempfile().context("cannot make a temporary file; check TMPDIR")?;
    input.write_all(String::from_utf8_lossy(text).as_bytes())?;
    input.rewind()?;
    let output = run(tor, Command::new(tor).arg("--torrc-entries").stdin(input))?;
    let unexpected = || {
        let said = String::from_utf8_lossy(&output.stderr);
        format!("{} does not list entries; is it Tunic's build? {}", tor.display(), said.trim())
    };
    ensure!(output.status.success(), unexpected());
    serde_json::from_slice(&output.stdout).with_context(unexpected)
}

/// What `tor --verify-config` makes of a text.
pub struct Verification {
    pub valid: bool,
    /// Its warnings, oldest first. When it refuses, the last one says so.
    pub warnings: Vec<String>,
}

/// Runs tor's own checks on `text`, with files in the folder `scratch`.
pub fn verify(tor: &Path, text: &str, scratch: &Path) -> Result<Verification> {
    let (torrc, defaults) = (scratch.join("torrc"), scratch.join("defaults"));
    fs::write(&torrc, text)?;
    fs::write(&defaults, "")?;
    let mut command = Command::new(tor);
    command.args(["--hush", "--verify-config", "-f"]).arg(torrc);
    let output = run(tor, command.arg("--defaults-torrc").arg(defaults).stdin(Stdio::null()))?;
    let log = String::from_utf8_lossy(&output.stdout);
    let warnings: Vec<String> =
        log.lines().filter_map(|line| Some(line.split_once(" [warn] ")?.1.into())).collect();
    let valid = output.status.success();
    ensure!(
        valid || (output.status.code().is_some() && !warnings.is_empty()),
        "{} --verify-config failed ({}): {log}{}",
        tor.display(),
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(Verification { valid, warnings })
}

fn run(tor: &Path, command: &mut Command) -> Result<Output> {
    command.output().with_context(|| format!("cannot run {}; `make build` makes it", tor.display()))
}
