//! Made-up descriptors, for the audit and the benchmark.

use anyhow::{Context, Result};
use ring::digest::{SHA256, digest};
use tunic_pir_plugin::{Kernel, Key, Store, Upload};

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
    store.insert(Upload { key, revision, lifetime: 1 + u32::try_from(number)?, descriptor }, 0)?;
    Ok(())
}

/// Does all the maintenance that is due.
pub fn settle(store: &Store) {
    while store.wants_maintenance() {
        store.maintain();
    }
}

/// The kernel of this name.
pub fn kernel(name: &str) -> Result<Kernel> {
    let found = Kernel::available().into_iter().find(|kernel| kernel.name() == name);
    found.with_context(|| format!("this CPU does not run the kernel {name}"))
}
