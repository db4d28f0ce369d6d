//! Carries an enclave's reports to aesmd, and the quotes back.

use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tunic_aesm::Aesmd;
use tunic_common::{files, say};
use tunic_protocol::layout;
use tunic_protocol::quoting::{Answer, Question, TIMEOUT};

/// Answers the enclave's questions on a thread of its own, until it is dropped.
pub struct Quoter {
    events: Arc<OwnedFd>,
    watch: i32,
}

impl Quoter {
    /// Serves the next enclave in `folder` from the aesmd at `socket`.
    pub fn start(folder: &Path, socket: String) -> Result<Self> {
        const FAILURE: &str = "cannot watch the node's folder; raise fs.inotify.max_user_instances";
        let events = Arc::new(inotify::init(CreateFlags::CLOEXEC).context(FAILURE)?);
        let watch = inotify::add_watch(&events, folder.join(layout::OUTPUT), WatchFlags::MOVED_TO);
        let quoter = Self { events: events.clone(), watch: watch.context(FAILURE)? };
        let folder = folder.to_owned();
        thread::spawn(move || {
            serve(&events, &folder, &Aesmd { socket: &socket, timeout: TIMEOUT })
        });
        Ok(quoter)
    }
}

impl Drop for Quoter {
    fn drop(&mut self) {
        inotify::remove_watch(&self.events, self.watch).ok();
    }
}

fn serve(events: &OwnedFd, folder: &Path, aesmd: &Aesmd) {
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut reader = inotify::Reader::new(events, &mut buffer);
    loop {
        let name = match reader.next() {
            Ok(event) if !event.events().contains(ReadFlags::IGNORED) => {
                event.file_name().map(|name| name.to_string_lossy().into_owned())
            }
            Err(Errno::INTR) => continue,
            _ => return,
        };
        // An event without a name says that others were lost.
        if name.is_none_or(|name| Path::new(layout::QUOTING_QUESTION).ends_with(name)) {
            answer(folder, aesmd).unwrap_or_else(|error| say!("tunic: no quote: {error:#}"));
        }
    }
}

fn answer(folder: &Path, aesmd: &Aesmd) -> Result<()> {
    let Question { id, report } =
        serde_json::from_slice(&fs::read(folder.join(layout::QUOTING_QUESTION))?)?;
    let result = report.map_or_else(|| aesmd.target_info(), |report| aesmd.quote(&report));
    let answer = Answer { id, result: result.map_err(|error| error.to_string()) };
    files::write(&folder.join(layout::QUOTING_ANSWER), serde_json::to_vec(&answer)?)
}
