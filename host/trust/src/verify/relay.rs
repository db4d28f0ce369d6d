//! `verify --relay`: asks a live relay for its evidence.

use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use openssl::sha::sha256;
use tunic_attest::{Attested, Check, ExpectKeys, Hex, Refusal};

use super::{Question, RELAY_ROLES};
use crate::tls::{self, Bounded};
use crate::tor::link;

/// Checks the relay at `address`. The outer error means that no TLS server was reached.
pub fn check(
    question: &Question,
    address: &str,
    timeout: Duration,
) -> Result<Result<Attested, Refusal>> {
    let stream = address.to_socket_addrs().and_then(|found| Bounded::connect(found, timeout));
    let stream = stream.with_context(|| {
        format!("cannot connect to {address}; give a relay's ORPort as HOST:PORT")
    })?;
    // tor's certificate is self-made. The CERTS cell vouches for it.
    let mut tls = tls::client()?
        .connect(stream)
        .map_err(|error| anyhow!("no TLS session with {address}; is it an ORPort? ({error})"))?;
    let certificate = tls.ssl().peer_certificate().context("the relay showed no certificate")?;
    let tls_digest = Hex(sha256(&certificate.to_der()?));

    let answer = link::ask(&mut tls, tls_digest, question.clamped_time());
    Ok(answer.and_then(|link::Answer { ed25519_identity, signing_key, evidence }| {
        // The enclave that holds the Ed25519 keys vouches for its own RSA identity.
        let claimed = evidence.dangerously_unverified_claims().relay.map(|keys| keys.rsa_identity);
        let rsa_identity = (question.fingerprint.or(claimed))
            .ok_or_else(|| Refusal::new(Check::Keys, "the evidence names no relay keys"))?;
        let keys = ExpectKeys::Link { rsa_identity, ed25519_identity, signing_key };
        question.judge(&evidence, RELAY_ROLES, keys)
    }))
}
