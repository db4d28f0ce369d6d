//! A web server's settings on the host: `tunic web`, and their way into the node's folder.

use std::fmt;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tunic_attest::text::printable;
use tunic_common::{Outcome, files, print_report};
use tunic_protocol::layout;
use tunic_web_settings::paths;
use tunic_web_settings::{Service, Settings};

use super::folder::{Folder, MAX_TEXT_LEN, WEB_SETTINGS};
use crate::Refused;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Judge a web.toml as the enclave will
    Check {
        /// The web.toml
        file: PathBuf,
        /// Print the configuration that the enclave makes of it for lighttpd
        #[arg(long, conflicts_with = "json")]
        lighttpd_conf: bool,
        /// Judge it for a node in the role tls, which takes only names
        #[arg(long, conflicts_with = "lighttpd_conf")]
        tls: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    settings: Option<Settings>,
    detail: Option<String>,
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        let Self::Check { file, lighttpd_conf, tls, json } = self;
        if tls {
            let names = tunic_tls_settings::names(&files::read("settings", &file, MAX_TEXT_LEN)?);
            let (ok, detail) = match names {
                Ok(names) => (true, format!("names   {}", names.join(" "))),
                Err(error) => (false, refusal(&file, &error).to_string()),
            };
            print_report(&Report { ok, settings: None, detail: Some(detail) }, json)?;
            return Ok(Outcome::of(ok));
        }
        let (settings, detail) =
            match Settings::parse(&files::read("settings", &file, MAX_TEXT_LEN)?) {
                Ok(settings) => (Some(settings), None),
                Err(error) => (None, Some(refusal(&file, &error).to_string())),
            };
        let report = Report { ok: settings.is_some(), settings, detail };
        match report.settings.as_ref().filter(|_| lighttpd_conf) {
            Some(settings) => print_report(&tunic_web_settings::lighttpd_conf(settings), false)?,
            None => print_report(&report, json)?,
        }
        Ok(Outcome::of(report.ok))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(settings) = &self.settings else {
            return f.write_str(self.detail.as_deref().unwrap_or_default());
        };
        let listen: Vec<_> = settings.listen.iter().map(ToString::to_string).collect();
        writeln!(f, "names   {}\nlisten  {}", settings.names.join(" "), listen.join(" "))?;
        match &settings.service {
            Service::Files(folder) => writeln!(f, "files   {}", folder.display())?,
            Service::Http(address) => writeln!(f, "http    {address}")?,
            Service::Tcp(address) => writeln!(f, "tcp     {address}")?,
        }
        if !settings.alpn.is_empty() {
            writeln!(f, "alpn    {}", settings.alpn.join(" "))?;
        }
        let Settings { max_connections, idle_seconds, drain_seconds, .. } = settings;
        writeln!(
            f,
            "limits  {max_connections} connections, {idle_seconds} s idle, {drain_seconds} s to drain"
        )
    }
}

fn refusal(file: &Path, error: &anyhow::Error) -> Refused {
    Refused(format!("{} is refused: {error:#}", file.display()))
}

/// A `web.toml` that has passed.
struct Judged {
    text: Vec<u8>,
    /// Where the files are, if it serves files.
    site: Option<PathBuf>,
}

impl Folder {
    /// The settings that the enclave has been given. `None` unless it is a web node.
    pub(super) fn staged_web_settings(&self) -> Result<Option<Settings>> {
        let read = || Settings::parse(&fs::read(self.path(paths::WEB_SETTINGS))?);
        (self.is_web() && !self.is_tls()).then(read).transpose()
    }

    /// Reads `web.toml`, and judges it as the enclave will.
    fn read_web_settings(&self, is_running: bool) -> Result<Judged> {
        let file = self.path(WEB_SETTINGS);
        ensure!(file.exists(), "{} is missing; docs/tls.md has examples", file.display());
        let text = files::read("settings", &file, MAX_TEXT_LEN)?;
        if self.is_tls() {
            tunic_tls_settings::names(&text).map_err(|error| refusal(&file, &error))?;
            return Ok(Judged { text, site: None });
        }
        let judge = || {
            let settings = Settings::parse(&text)?;
            if is_running {
                let running = fs::read(self.path(paths::WEB_SETTINGS))?;
                settings.may_replace(&Settings::parse(&running)?)?;
            }
            anyhow::Ok(settings)
        };
        let site = match judge().map_err(|error| refusal(&file, &error))?.service {
            Service::Files(folder) => Some(self.site(&folder)?),
            Service::Http(_) | Service::Tcp(_) => None,
        };
        Ok(Judged { text, site })
    }

    /// A link on the way stays one, so that a deployment can switch it.
    fn site(&self, folder: &Path) -> Result<PathBuf> {
        let site = self.path("").join(folder);
        // This is no refusal, as its disk may be yet to be mounted.
        let real = fs::read_dir(&site).and_then(|_| site.canonicalize()).with_context(|| {
            let site = printable(&site.to_string_lossy(), 300);
            format!("cannot read the folder {site}, which {WEB_SETTINGS} names for files")
        })?;
        let own = self.path("").canonicalize()?;
        let state = ["input", layout::SEAL, layout::SEALED, layout::WORK];
        ensure!(
            !own.starts_with(&real) && !state.iter().any(|name| real.starts_with(own.join(name))),
            Refused(format!(
                "{WEB_SETTINGS} is refused: files: {} holds the node's own state; give the site a \
                 folder of its own",
                real.display()
            ))
        );
        Ok(site)
    }

    /// Stages `web.toml`, and links the files. One that is refused changes nothing.
    pub fn stage_web_settings(&self, is_running: bool) -> Result<()> {
        let Judged { text, site } = self.read_web_settings(is_running)?;
        site.map_or(Ok(()), |site| self.link_site(&site))?;
        self.stage(paths::WEB_SETTINGS, &text)
    }

    pub(super) fn link_site(&self, site: &Path) -> Result<()> {
        let link = self.path(paths::SITE);
        let new = link.with_extension(std::process::id().to_string());
        fs::remove_file(&new).ok();
        symlink(site, &new)
            .and_then(|()| fs::rename(&new, &link))
            .with_context(|| format!("cannot make the link {}", link.display()))
    }
}
