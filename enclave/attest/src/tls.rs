//! How a TLS server publishes evidence over its key.
//!
//! A CA copies no unknown extension, and evidence changes more often than a CA's certificate. So
//! the server keeps a second, self-signed certificate over the same key, and shows it to a client
//! that asks for [`EVIDENCE_NAME`]. That certificate is only a carrier: what counts is that the
//! evidence names the key which the server uses for its real name.

use crate::crypto::sha256;
use crate::{Evidence, Hex, Reader, Refusal, require};

/// The name under which a policy lists the TLS server's builds.
pub const PROGRAM: &str = "web";

/// The server name that asks for the evidence. Nobody can own a name under `.invalid`.
pub const EVIDENCE_NAME: &str = "evidence.tunic.invalid";

/// The extension that holds the evidence. It is the UUID b5dc5f02-43a9-4e41-9a65-74c25948bf0b in
/// the arc where anyone may use a UUID of their own without registering it (ITU-T X.667).
pub const EVIDENCE_OID: &str = "2.25.241734499554256280687379184670223154955";

/// [`EVIDENCE_OID`] in DER, without tag and length.
pub const EVIDENCE_OID_DER: &[u8] = &[
    0x69, 0x82, 0xeb, 0xdc, 0xaf, 0xc0, 0xc8, 0xba, 0xca, 0xb9, 0x83, 0x9a, 0xb2, 0xdd, 0x98, 0xa5,
    0xca, 0xa2, 0xfe, 0x0b,
];

/// An OCTET STRING whose length takes two bytes, as that of anything with a quote in it does.
const OCTET_STRING: [u8; 2] = [0x04, 0x82];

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

/// Reads what [`extension_value`] writes.
pub fn evidence_in(extension_value: &[u8]) -> Result<Evidence, Refusal> {
    let mut reader = Reader(extension_value);
    let (header, content) = (reader.array(), reader.counted());
    require!(
        header == Some(OCTET_STRING) && content.is_some() && reader.0.is_empty(),
        Format,
        "the certificate's evidence extension is not one OCTET STRING"
    );
    Evidence::parse(content.unwrap_or_default())
}
