//! A Roughtime response. Only the time that the server signed may come out.
#![no_main]

use std::sync::LazyLock;

use tunic_fuzz::seed;
use tunic_trusted_path::roughtime::Question;

#[path = "../../../enclave/trusted-path/tests/trusted_path/server.rs"]
mod server;

static QUESTION: LazyLock<Question> = LazyLock::new(server::question);

libfuzzer_sys::fuzz_target!(init: seed(server::response(1, 0)), |packet: &[u8]| {
    assert!(QUESTION.verify(packet).ok().is_none_or(|answer| answer == server::ANSWER));
});
