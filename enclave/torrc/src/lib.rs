//! What an enclave does with each of tor's options.
