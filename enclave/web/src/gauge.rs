//! Keeps clients from filling the enclave.
//!
//! lighttpd limits how many connections there are, but not what each takes: HTTP/2 and many short
//! headers make that megabytes. So the sum is measured instead. A connection grows only after a read
//! or a write of its own, and while memory is short those fail, which ends it and frees its share.

/// `sgx.enclave_size` in the manifest.
const ENCLAVE: u64 = 4 << 30;
/// The socket layer fills its windows without lighttpd: 16 KB for each of 40,000 sockets, what they
/// share, and a tunnel's buffers.
const SOCKETS: u64 = 1 << 30;
/// For the calls between two measurements, and for the node's own thread.
const SLACK: u64 = 512 << 20;
/// One call brings 8 MB at most: eight streams of HTTP/2, each with 20 KB of short headers.
const CALLS_PER_MEASUREMENT: u8 = 24;
/// So few connections cannot be why memory is short.
pub const FEW_CONNECTIONS: usize = 64;

/// Whether memory is short, if so many bytes are `mapped` and so many of those are `free` in the
/// heap. That part serves only the heap, and not Gramine, which holds the temporary files.
pub fn is_short(mapped: u64, free: impl FnOnce() -> u64) -> bool {
    const MOST_IN_USE: u64 = ENCLAVE - SLACK - SOCKETS;
    mapped > ENCLAVE - SLACK
        || (mapped > MOST_IN_USE && mapped.saturating_sub(free()) > MOST_IN_USE)
}

/// Spaces the measurements by calls, as the host controls the time.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    calls_left: u8,
}

impl Gauge {
    /// Whether a read or a write may go on.
    pub fn admits(&mut self, is_short: impl FnOnce() -> bool) -> bool {
        if self.calls_left == 0 {
            if is_short() {
                return false;
            }
            self.calls_left = CALLS_PER_MEASUREMENT;
        }
        self.calls_left -= 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_enclave_is_as_large_as_its_manifest_says() {
        let manifest = include_str!("../../../manifests/web.manifest.template");
        assert!(manifest.contains(&format!("enclave_size = \"{}G\"", ENCLAVE >> 30)));
    }

    #[test]
    fn a_heap_that_a_crowd_has_left_is_no_room_for_files() {
        let is_short = |mapped: u64, free: u64| is_short(mapped << 20, || free << 20);
        assert!(!is_short(2500, 0) && is_short(2600, 0));
        assert!(!is_short(3500, 2400) && is_short(3600, 2400));
    }

    #[test]
    fn a_shortage_is_noticed_soon_and_its_end_at_once() {
        let mut gauge = Gauge::default();
        assert!(gauge.admits(|| false));
        let unnoticed = (0..1000).filter(|_| gauge.admits(|| true)).count();
        assert_eq!(unnoticed, usize::from(CALLS_PER_MEASUREMENT) - 1);
        assert!(gauge.admits(|| false));
    }
}
