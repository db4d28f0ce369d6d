//! The record of a release, as `make release` writes it. `make reproduce` checks the rest of it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tunic_attest::Measurement;
use tunic_common::text;

const MAX_LEN: usize = 1 << 20;

pub struct Record {
    pub bytes: Vec<u8>,
    /// The version of its packages.
    pub release: Option<String>,
    /// The build of tor.
    pub tor: Measurement,
    /// That of a web node.
    pub web: Option<Measurement>,
    /// That of a tls node.
    pub tls: Option<Measurement>,
}

impl Record {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(text::read("record", path, MAX_LEN)?).with_context(|| {
            format!(
                "{} is no record such as `make release` writes to build/release/record",
                path.display()
            )
        })
    }

    fn parse(bytes: Vec<u8>) -> Result<Self> {
        let text = str::from_utf8(&bytes)?;
        let value = |name| {
            let mut values = text.lines().filter_map(|line| {
                let (word, value) = line.trim().split_once(char::is_whitespace)?;
                (word == name).then(|| value.trim())
            });
            let first = values.next();
            ensure!(values.next().is_none(), "{name} appears twice");
            Ok(first)
        };
        ensure!(value("tunic-record")? == Some("1"), "it lacks the line `tunic-record 1`");
        let tor = value("mrenclave")?.context("it has no mrenclave")?.parse()?;
        let web = value("mrenclave-web")?.map(str::parse).transpose()?;
        let tls = value("mrenclave-tls")?.map(str::parse).transpose()?;
        let release = value("release")?.map(String::from);
        ensure!(release.iter().all(|it| is_version(it)), "its release is no version");
        Ok(Self { bytes, release, tor, web, tls })
    }
}

/// Whether a package can have this version in its name.
fn is_version(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_digit())
        && text.chars().all(|it| matches!(it, '0'..='9' | 'a'..='z' | '.' | '+'))
}
