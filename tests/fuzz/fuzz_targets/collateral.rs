//! A bundle of collateral, through to its use on a genuine quote.
#![no_main]

use tunic_fuzz::seed;
use tunic_sample::*;
use tunic_verifier::check_quote;

libfuzzer_sys::fuzz_target!(init: seed(SAMPLE_COLLATERAL), |json: &[u8]| {
    let _ = check_quote(SAMPLE_QUOTE, json, &SAMPLE_MEASUREMENT, &[SAMPLE_STATUS], SAMPLE_TIME);
});
