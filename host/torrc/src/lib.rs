//! Reads an operator's torrc: checks it, migrates it and stages it for the enclave.
