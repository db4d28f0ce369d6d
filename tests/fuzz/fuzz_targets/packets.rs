//! The bytes as a script of packets, calls and pauses for the TCP/IP stack.
#![no_main]
#![allow(dead_code)]

#[path = "../../../enclave/stack/smoltcp/tests/stack/host.rs"]
mod host;
#[path = "../../../enclave/stack/smoltcp/tests/stack/siege.rs"]
mod siege;
#[path = "../../../enclave/stack/smoltcp/tests/stack/stranger.rs"]
mod stranger;

// The seed lets libFuzzer begin with long scripts.
libfuzzer_sys::fuzz_target!(
    init: tunic_fuzz::seed((0..1000_u32).map(|at| (at * at / 7) as u8).collect::<Vec<_>>()),
    |script: &[u8]| siege::run(script)
);
