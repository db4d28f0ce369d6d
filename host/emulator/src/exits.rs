//! Counts enclave exits, which are what an enclave pays for on hardware.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fs, thread};

const WRITE_INTERVAL: Duration = Duration::from_millis(100);

/// By cause: an OCALL's name, `return`, or `aex_` and what forced it.
#[derive(Clone, Default)]
pub struct Exits(Arc<Mutex<BTreeMap<&'static str, u64>>>);

impl Exits {
    /// Counts that a thread keeps writing to `path`.
    pub fn kept_in(path: PathBuf) -> Self {
        let exits = Self::default();
        let (shared, partial) = (exits.0.clone(), path.with_extension("partial"));
        let write = move || -> anyhow::Result<()> {
            loop {
                let json = serde_json::to_vec(&*shared.lock().unwrap_or_else(|e| e.into_inner()))?;
                fs::write(&partial, json)?;
                fs::rename(&partial, &path)?;
                thread::sleep(WRITE_INTERVAL);
            }
        };
        thread::spawn(move || {
            write().unwrap_or_else(|error| eprintln!("tunic-emulator: --exits: {error}"));
        });
        exits
    }

    pub fn count(&self, cause: &'static str) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(cause).or_default() += 1;
    }
}
