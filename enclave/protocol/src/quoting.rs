//! What an enclave asks of Intel's quoting enclave, by way of two files and the host.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How long the host waits for aesmd.
pub const TIMEOUT: Duration = Duration::from_secs(20);

/// One question at a time.
#[derive(Serialize, Deserialize)]
pub struct Question {
    /// Random. It comes back in the answer.
    pub id: Vec<u8>,
    /// The report to quote. Without one, this asks for the quoting enclave's TARGETINFO.
    pub report: Option<Vec<u8>>,
}

/// The host's answer.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// The question's.
    pub id: Vec<u8>,
    /// What was asked for, or why there is none.
    pub result: Result<Vec<u8>, String>,
}
