//! Made-up descriptors, for the audit and the benchmark.

use anyhow::{Context, Result, bail};
use ring::digest::{SHA256, digest};
use tunic_pir_plugin::{Kernel, Key, Store, Tuning, Upload};

/// The key of the service with this number.
pub fn key(number: usize) -> Key {
    let hash = digest(&SHA256, &number.to_le_bytes());
    std::array::from_fn(|i| hash.as_ref()[i])
}

/// `len` bytes that differ from service to service.
pub fn descriptor(number: usize, len: usize) -> Vec<u8> {
    let mut bytes = key(number).repeat(len.div_ceil(size_of::<Key>()));
    bytes.truncate(len);
    bytes
}

/// Stores a service's descriptor at time 0. It lives for `1 + number` seconds.
pub fn upload(store: &Store, number: usize, len: usize, revision: u64) -> Result<()> {
    let (key, descriptor) = (key(number), &descriptor(number, len));
    let upload = Upload { key, revision, lifetime: 1 + u32::try_from(number)?, descriptor };
    store.insert(upload, 0).context("the store refuses an upload")?;
    Ok(())
}

/// Does all the maintenance that is due.
pub fn settle(store: &Store) {
    while store.wants_maintenance() {
        store.maintain();
    }
}

/// The tuning that uses one `engine`, `scan` or `oram`, at any size. `auto` is tor's.
pub fn tuning(engine: &str) -> Result<Tuning> {
    let oram_from = match engine {
        "auto" => Tuning::default().oram_from,
        "scan" => usize::MAX,
        "oram" => 1,
        _ => bail!("there is no engine {engine}"),
    };
    Ok(Tuning { oram_from, ..Tuning::default() })
}

/// `portable`, `avx2` or `avx512`.
pub fn kernel_name(kernel: Kernel) -> String {
    format!("{kernel:?}").trim_start_matches("Kernel(").trim_end_matches(')').to_lowercase()
}

/// The kernel of this name.
pub fn kernel(name: &str) -> Result<Kernel> {
    let found = Kernel::available().into_iter().find(|kernel| kernel_name(*kernel) == name);
    found.with_context(|| format!("this CPU does not run the kernel {name}"))
}
