//! The page that the OS shares with the SMM module, and the port that calls it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};
use tunic_trusted_path::boot::Event;
use tunic_trusted_path::session::Frame;

const ADDRESS: libc::off_t = 0x00f0_0000;
const VERSION: u32 = 1;

const REQUEST: u32 = 1;
const DONE: u32 = 2;
const PING: u32 = 3;

const SMI_PORT: u16 = 0xb2;
const SMI_COMMAND: u8 = 0x54;

/// An SMI comes within a few instructions. Only the simulator makes us wait beyond these looks.
const SPINS: u32 = 200;
const NAP: Duration = Duration::from_micros(100);
/// Above the longest wait for a line.
const TIMEOUT: Duration = Duration::from_secs(160);

/// The layout of smm-firmware/README.md. The module changes it under us, hence the atomics.
#[repr(C)]
struct Page {
    magic: [AtomicU64; 1],
    version: AtomicU32,
    state: AtomicU32,
    key: [AtomicU64; 4],
    event_count: AtomicU32,
    _before_frame: [AtomicU32; 19],
    frame: [AtomicU64; 16],
    _before_events: [AtomicU64; 96],
    events: [[AtomicU64; 8]; 48],
}

const _: () = assert!(size_of::<Page>() == 4096);

pub struct Mailbox {
    page: &'static Page,
    raises_smi: bool,
    _lock: File,
}

impl Mailbox {
    /// Maps the firmware's page. Only this thread, and those that it starts later, may call it.
    pub fn open() -> Result<Self> {
        let mut mailbox = Self::map(Path::new("/dev/mem"), ADDRESS).context(
            "cannot reach the firmware; this needs root, Tunic's coreboot, and a kernel with \
             iomem=relaxed and no lockdown",
        )?;
        // SAFETY: this takes no pointer.
        let is_granted = unsafe { libc::ioperm(SMI_PORT.into(), 1, 1) } == 0;
        ensure!(is_granted, "cannot use the SMI port: {}", io::Error::last_os_error());
        mailbox.raises_smi = true;
        Ok(mailbox)
    }

    /// Maps the file of the simulator, which watches it and needs no call.
    pub fn open_simulated(path: &Path) -> Result<Self> {
        let is_whole = path.metadata().is_ok_and(|file| file.len() == size_of::<Page>() as u64);
        ensure!(is_whole, "{} is not the mailbox of a simulator", path.display());
        Self::map(path, 0)
    }

    fn map(path: &Path, offset: libc::off_t) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        flock(&file, FlockOperation::NonBlockingLockExclusive)
            .ok()
            .context("another `tunic smm daemon` has the mailbox")?;
        let (len, access) = (size_of::<Page>(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the mapping is aligned, large enough and never removed, and any content is a
        // valid `Page`.
        let page = unsafe {
            let (anywhere, fd) = (std::ptr::null_mut(), file.as_raw_fd());
            let page = libc::mmap(anywhere, len, access, libc::MAP_SHARED, fd, offset);
            ensure!(page != libc::MAP_FAILED, "cannot map it: {}", io::Error::last_os_error());
            &*page.cast::<Page>()
        };
        ensure!(load(&page.magic) == *b"TUNICSMM", "there is no mailbox in {}", path.display());
        let version = page.version.load(Relaxed);
        ensure!(version == VERSION, "the firmware speaks version {version}, and we {VERSION}");
        Ok(Self { page, raises_smi: false, _lock: file })
    }

    pub fn module_key(&self) -> [u8; 32] {
        load(&self.page.key)
    }

    pub fn events(&self) -> Vec<Event> {
        let count = self.page.event_count.load(Relaxed) as usize;
        self.page.events.iter().take(count).map(|event| load(event)).collect()
    }

    pub fn exchange(&mut self, frame: &Frame) -> Result<Frame> {
        for (index, word) in self.page.frame.iter().enumerate() {
            word.store(
                u64::from_ne_bytes(std::array::from_fn(|at| frame[8 * index + at])),
                Relaxed,
            );
        }
        self.call(REQUEST).map(|()| load(&self.page.frame))
    }

    pub fn ping(&mut self) -> Result<()> {
        self.call(PING)
    }

    fn call(&mut self, state: u32) -> Result<()> {
        self.page.state.store(state, Release);
        if self.raises_smi {
            // SAFETY: `open` got leave to use the port, and the handler changes only the page.
            unsafe { std::arch::asm!("out dx, al", in("dx") SMI_PORT, in("al") SMI_COMMAND) };
        }
        let is_done = || self.page.state.load(Acquire) == DONE;
        if (0..SPINS).any(|_| is_done()) {
            return Ok(());
        }
        let start = Instant::now();
        while !is_done() && start.elapsed() < TIMEOUT {
            std::thread::sleep(NAP);
        }
        ensure!(is_done(), "the firmware does not answer");
        Ok(())
    }
}

fn load<const N: usize>(words: &[AtomicU64]) -> [u8; N] {
    let mut bytes = [0; N];
    for (chunk, word) in bytes.chunks_exact_mut(8).zip(words) {
        chunk.copy_from_slice(&word.load(Relaxed).to_ne_bytes());
    }
    bytes
}
