//! The commands that make and check trust: `verify`, `policy`, `collateral` and `simulate`.

pub mod collateral;
pub mod policy;
mod sample;
pub mod simulate;
pub mod tls;
pub mod tor;
mod trust_args;
pub mod verify;

pub use sample::{SAMPLE_COLLATERAL, SAMPLE_MEASUREMENT, SAMPLE_QUOTE, SAMPLE_STATUS, SAMPLE_TIME};
pub use trust_args::TrustArgs;
pub use verify::check_quote;

/// Heads every report that rests on a simulated root.
pub const SIMULATED: &str =
    "SIMULATED: this rests on a throwaway attestation root and protects nothing";
