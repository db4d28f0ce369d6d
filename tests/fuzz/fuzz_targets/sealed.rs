//! A sealed blob with its checksum repaired, as a host can. Only the sealed secret may come out.
#![no_main]

use std::sync::LazyLock;

use tunic_attest::platform::Simulated;
use tunic_attest::seal::{seal, unseal};
use tunic_fuzz::{NETWORK, seed};

static PLATFORM: LazyLock<Simulated> = LazyLock::new(|| NETWORK.platform());

libfuzzer_sys::fuzz_target!(
    init: seed(seal(&*PLATFORM, b"secret").unwrap().split_last_chunk::<32>().unwrap().0),
    |body: &[u8]| {
        if let Ok(opened) = unseal(&*PLATFORM, &[body, &openssl::sha::sha256(body)].concat()) {
            assert_eq!(*opened.plaintext, b"secret");
        }
    }
);
