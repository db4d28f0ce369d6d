//! How a TLS server publishes evidence over its key.
//!
//! A CA copies no unknown extension, and evidence changes more often than a CA's certificate. So
//! the server keeps a second, self-signed certificate over the same key, and shows it to a client
//! that asks for [`EVIDENCE_NAME`]. That certificate is only a carrier: what counts is that the
//! evidence names the key which the server uses for its real name.

use tunic_attest::crypto::sha256;
use tunic_attest::{Evidence, Hex, Role};

/// The name under which a policy lists the TLS server's builds.
pub const PROGRAM: &str = Role::Web.program();

/// The server name that asks for the evidence. Nobody can own a name under `.invalid`.
pub const EVIDENCE_NAME: &str = "evidence.tunic.invalid";

/// The extension that holds the evidence. It is the UUID b5dc5f02-43a9-4e41-9a65-74c25948bf0b in
/// the arc where anyone may use a UUID of their own without registering it (ITU-T X.667).
pub const EVIDENCE_OID: &str = "2.25.241734499554256280687379184670223154955";

/// An OCTET STRING whose length takes two bytes, as that of anything with a quote in it does.
pub const OCTET_STRING: [u8; 2] = [0x04, 0x82];

/// What the `tls_key` claim holds: SHA-256 of a SubjectPublicKeyInfo in DER.
pub fn key_digest(subject_public_key_info: &[u8]) -> Hex<32> {
    Hex(sha256(&[subject_public_key_info]))
}

/// The content of the extension's `extnValue`: the evidence as a DER OCTET STRING.
pub fn extension_value(evidence: &Evidence) -> Vec<u8> {
    const { assert!(Evidence::MAX_LEN <= u16::MAX as usize) };
    let bytes = evidence.as_bytes();
    [&OCTET_STRING, &(bytes.len() as u16).to_be_bytes(), bytes].concat()
}
