//! The certificates that a handshake shows, and the checks on those from the host.

use anyhow::{Context, Result, ensure};
use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::ssl::{Ssl, SslContext, SslMethod, SslRef};
use openssl::x509::X509;

use crate::certificate::Key;

/// The most that a chain's file may weigh.
pub const MAX_CHAIN_LEN: usize = 64 << 10;
const MAX_CERTIFICATES: usize = 8;

/// A certificate for the node's key, and those of its issuers.
#[derive(Clone, PartialEq, Eq)]
pub struct Chain {
    leaf: X509,
    issuers: Vec<X509>,
}

impl From<X509> for Chain {
    fn from(leaf: X509) -> Self {
        Self { leaf, issuers: Vec::new() }
    }
}

impl Chain {
    /// Reads what a CA has made of the request for `key`. Whether to trust the CA is for clients.
    pub fn parse(pem: &[u8], key: &Key) -> Result<Self> {
        // At this word in a header, OpenSSL would ask the terminal for a password.
        let is_encrypted = pem.windows(10).any(|word| word == b"Proc-Type:");
        ensure!(!is_encrypted, "it holds something encrypted; give certificates only");
        let mut all = Vec::new();
        for certificate in X509::stack_from_pem(pem).ok().context("it is damaged or cut short")? {
            // A CA's files overlap, and people join them.
            if !all.contains(&certificate) {
                all.push(certificate);
            }
        }
        let (leaf, issuers) = all.split_first().context(
            "it holds no PEM certificate; `openssl x509 -inform DER` converts a binary one",
        )?;
        ensure!(all.len() <= MAX_CERTIFICATES, "it has more than {MAX_CERTIFICATES} certificates");

        // Verifiers hash the encoding, so the same point in another form will not do.
        let own = key.public_key_to_der()?;
        let is_ours = |certificate: &X509| {
            certificate.public_key().and_then(|key| key.public_key_to_der()).is_ok_and(|k| k == own)
        };
        ensure!(
            all.iter().any(is_ours),
            "it is for another key; have the CA sign this node's output/request.csr"
        );
        ensure!(is_ours(leaf), "this node's certificate must come first, and its issuers after");
        for (number, (signed, issuer)) in (1..).zip(all.iter().zip(issuers)) {
            ensure!(
                issuer.public_key().and_then(|key| signed.verify(&key)).unwrap_or(false),
                "certificate {number} is not signed by the next; put each issuer after the \
                 certificate that it signed"
            );
        }

        let chain = Self { leaf: leaf.clone(), issuers: issuers.to_vec() };
        let mut trial = Ssl::new(&SslContext::builder(SslMethod::tls_server())?.build())?;
        chain.present(key, &mut trial).context("OpenSSL would not show it to a client")?;
        Ok(chain)
    }

    /// Has a handshake show this chain and sign with `key`.
    pub fn present(&self, key: &Key, handshake: &mut SslRef) -> Result<()> {
        handshake.set_certificate(&self.leaf)?;
        for issuer in &self.issuers {
            handshake.add_chain_cert(issuer.clone())?;
        }
        Ok(handshake.set_private_key(key)?)
    }

    /// When the leaf becomes valid, in seconds since 1970.
    pub fn begins(&self) -> Result<u64> {
        seconds(self.leaf.not_before())
    }

    /// When the leaf expires, in seconds since 1970.
    pub fn expires(&self) -> Result<u64> {
        seconds(self.leaf.not_after())
    }

    /// The leaf, and then its issuers.
    pub fn certificates(&self) -> impl Iterator<Item = &X509> {
        [&self.leaf].into_iter().chain(&self.issuers)
    }

    /// All of them in one file.
    pub fn to_pem(&self) -> Result<Vec<u8>> {
        let each = self.certificates().map(|it| it.to_pem());
        Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

fn seconds(time: &Asn1TimeRef) -> Result<u64> {
    let since = Asn1Time::from_unix(0)?.diff(time)?;
    Ok((i64::from(since.days) * 86_400 + i64::from(since.secs)).try_into().unwrap_or(0))
}
