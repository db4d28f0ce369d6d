//! A real quote from SGX hardware with Intel's collateral, as `dcap-qvl` ships them.

use tunic_attest::{Measurement, TcbStatus};

/// The quote.
pub const SAMPLE_QUOTE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sgx_quote"));

/// Its collateral, as JSON.
pub const SAMPLE_COLLATERAL: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/sgx_quote_collateral.json"));

/// A time at which that collateral is valid.
pub const SAMPLE_TIME: u64 = 1_750_334_171;

/// The quoted MRENCLAVE.
pub const SAMPLE_MEASUREMENT: Measurement = Measurement([
    0x33, 0xd8, 0x73, 0x6d, 0xb7, 0x56, 0xed, 0x49, 0x97, 0xe0, 0x4b, 0xa3, 0x58, 0xd2, 0x78, 0x33,
    0x18, 0x8f, 0x19, 0x32, 0xff, 0x7b, 0x1d, 0x15, 0x69, 0x04, 0xd3, 0xf5, 0x60, 0x45, 0x2f, 0xbb,
]);

/// The status of its CPU, which is not one of the defaults.
pub const SAMPLE_STATUS: TcbStatus = TcbStatus::ConfigurationAndSWHardeningNeeded;
