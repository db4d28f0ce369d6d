//! Child processes, signals and waiting.

use std::fmt;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{
    Pid, Signal, getpid, getppid, kill_process, set_parent_process_death_signal,
};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGINT, SIGTERM};

/// A wait looks often at first, and then seldom enough to cost a running node nothing.
const POLL_INTERVALS: (Duration, Duration) =
    (Duration::from_millis(50), Duration::from_millis(500));

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Ctrl-C or SIGTERM ended a wait.
#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// Turns Ctrl-C and SIGTERM into an [`Interrupted`] error, so that the caller can clean up.
pub fn catch_interrupts() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

/// Fails after an interrupt, in every thread.
pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), Interrupted);
    Ok(())
}

/// Lets the clean-up after an interrupt wait, until the next one.
pub fn forget_interrupt() {
    INTERRUPTED.store(false, Ordering::Relaxed);
}

/// Calls `check` until it gives a value. `Ok(None)` if `timeout` passes first.
pub fn wait<T>(
    timeout: Duration,
    mut check: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        check_interrupt()?;
        match check()? {
            None if start.elapsed() < timeout => {
                sleep((start.elapsed() / 50).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1))
            }
            result => return Ok(result),
        }
    }
}

/// As [`wait`], but a first interrupt takes effect only afterwards.
pub fn wait_before_interrupt<T>(
    timeout: Duration,
    mut check: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    match wait(timeout, &mut check) {
        Err(error) if error.is::<Interrupted>() => {
            forget_interrupt();
            let result = wait(timeout, check);
            INTERRUPTED.store(true, Ordering::Relaxed);
            result
        }
        result => result,
    }
}

/// Calls `attempt` until it works. After `timeout`, returns its last error.
pub fn retry<T>(timeout: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut last = anyhow!("timed out");
    wait(timeout, || Ok(attempt().map_err(|error| last = error).ok()))?.ok_or(last)
}

/// Makes the child die with the thread that starts it, however that ends.
pub fn die_with_parent(command: &mut Command) -> &mut Command {
    let parent = getpid();
    let arrange = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before the line above.
        if getppid() == Some(parent) { Ok(()) } else { Err(std::io::ErrorKind::Other.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arrange) }
}

/// Keeps a log that nobody reads from killing the child before it has set up its own signals.
pub fn outlive_log(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, which installs no handler.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            Ok(())
        })
    }
}

/// Runs a tool to its end and returns what it printed. A failure quotes it.
pub fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    check_interrupt()?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    ensure!(output.status.success(), "{name} failed:\n{stdout}{stderr}");
    Ok(stdout.into())
}

/// A process that another `tunic` may have started. Its start time guards against a reused id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    started: u64,
}

impl Process {
    /// `None` if it has exited.
    pub fn find(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The state and the start time are fields 3 and 22; field 2 is a name in brackets.
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|&state| state != "Z")?;
        Some(Self { pid, started: fields.nth(18)?.parse().ok()? })
    }

    pub fn is_running(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    pub fn signal(self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid as i32).filter(|_| self.is_running()) {
            kill_process(pid, signal).ok();
        }
    }
}
