//! What the fuzz targets share: valid inputs to start from.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

#[path = "../../../verifier/tests/verifier/certificates.rs"]
#[allow(clippy::new_without_default)]
pub mod certificates;
#[path = "../../../verifier/tests/verifier/fixtures.rs"]
#[allow(clippy::new_without_default)]
pub mod fixtures;

pub static NETWORK: LazyLock<fixtures::Network> = LazyLock::new(fixtures::Network::new);
pub static RELAY: LazyLock<fixtures::Relay> = LazyLock::new(|| NETWORK.relay());

/// Puts a valid input into the corpus that `make fuzz` names. Keys are new on each run, so a
/// committed seed would stop at the first signature.
pub fn seed(input: impl AsRef<[u8]>) {
    if let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) {
        fs::write(corpus.join("seed"), input).expect("cannot write to FUZZ_CORPUS");
    }
}
