//! A process that serves one enclave: it starts before it, and ends with it.

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tunic_common::say;
use tunic_socket_helper::{FAREWELL_TIMEOUT, READY};

use super::enclave::ANSWER_TIMEOUT;
use super::folder::Folder;
use crate::process;

const INTERRUPT_DELAY: Duration = Duration::from_millis(100);

pub struct Companion {
    name: &'static str,
    process: Child,
    /// Passes its output on to our log.
    log: Option<JoinHandle<()>>,
}

impl Companion {
    /// Returns once an enclave in `folder` can attach to it.
    pub fn start(name: &'static str, command: &mut Command, folder: &Folder) -> Result<Self> {
        command.current_dir(folder.path("")).process_group(0).stdout(Stdio::piped());
        let process = process::die_with_parent(process::outlive_log(command)).spawn();
        let process = process.with_context(|| format!("cannot start the {name}"))?;
        let mut companion = Self { name, process, log: None };

        // Gramine sends a program's errors to its standard output too.
        let output = companion.process.stdout.take().map(BufReader::new).context("no output")?;
        let (announce, ready) = mpsc::channel();
        companion.log = Some(thread::Builder::new().spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                if line != READY.trim_end() || announce.send(()).is_err() {
                    say!("{line}");
                }
            }
        })?);
        let start = Instant::now();
        while let Err(silence) = ready.recv_timeout(INTERRUPT_DELAY) {
            process::check_interrupt()?;
            ensure!(silence == Timeout, "the {name} did not start; its message above says why");
            ensure!(start.elapsed() < ANSWER_TIMEOUT, "the {name} hangs at its start; try again");
        }
        Ok(companion)
    }

    /// After the enclave's end: lets it send the rest. `None` if it still runs then.
    pub fn exit(&mut self) -> Result<Option<ExitStatus>> {
        process::wait(2 * FAREWELL_TIMEOUT, || Ok(self.process.try_wait()?))
    }

    /// As [`Self::exit`], and fails if it was killed.
    pub fn finish(&mut self) -> Result<()> {
        match self.exit()?.filter(|exit| exit.signal().is_some()) {
            Some(exit) => bail!("the {} ended ({exit}), and the node's enclave with it", self.name),
            None => Ok(()),
        }
    }
}

impl Drop for Companion {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
        self.log.take().map(JoinHandle::join);
    }
}
