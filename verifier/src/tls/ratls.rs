//! Gramine's RA-TLS certificates, which carry a quote in one or both of two extensions.
//!
//! | extension | holds | the report data starts with SHA-256 of |
//! |---|---|---|
//! | TCG DICE | CBOR: `60000([quote, claims])` | the claims, whose `pubkey-hash` names the key |
//! | legacy | the quote | the key |
//!
//! As in Gramine's verifier, the DICE extension alone counts where there is one. Unlike there,
//! claims without `pubkey-hash` are refused: they would fit any key.

use minicbor::Decoder;
use minicbor::decode::Error;
use ring::digest::{SHA256, SHA384, SHA512, digest};
use tunic_attest::{Check, Hex, Refusal, require};

use super::Certificate;

/// 2.23.133.5.4.9, "tagged evidence".
pub const DICE_OID: &[u8] = &[0x67, 0x81, 0x05, 0x05, 0x04, 0x09];
/// Meant to be 1.2.840.113741.1337.6, but with that OID's tag and length as its first two bytes.
const LEGACY_OID: &[u8] = &[0x06, 0x09, 0x2a, 0x86, 0x48, 0x86, 0xf8, 0x4d, 0x8a, 0x39, 0x06];
/// IANA's CBOR tag for a quote with claims.
const QUOTE_TAG: u64 = 60_000;

/// A quote that is yet to be checked, and what would tie it to the certificate's key.
#[derive(Clone, Copy, Debug)]
pub struct Carried<'a> {
    /// The quote.
    pub quote: &'a [u8],
    over: Over<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Over<'a> {
    /// Claims that name the certificate's key.
    Claims(&'a [u8]),
    Key(&'a [u8]),
}

/// Finds the quote.
pub fn read(certificate: &Certificate) -> Result<Carried<'_>, Refusal> {
    let key = certificate.public_key();
    if let Some(evidence) = certificate.extension(&[DICE_OID])? {
        let (quote, claims) = tagged_evidence(evidence).map_err(malformed)?;
        check_key_claim(claims, key)?;
        return Ok(Carried { quote, over: Over::Claims(claims) });
    }
    // Gramine searches for the bytes, and so finds the OID in its proper encoding too.
    let quote = certificate.extension(&[LEGACY_OID, &LEGACY_OID[2..]])?.ok_or_else(|| {
        let detail = "the certificate has no RA-TLS extension; for a web node, use --policy";
        Refusal::new(Check::NoEvidence, detail)
    })?;
    Ok(Carried { quote, over: Over::Key(key) })
}

impl Carried<'_> {
    /// Refuses the quote's report data unless it leads to the certificate's key.
    pub fn check_binding(&self, report_data: &Hex<64>) -> Result<(), Refusal> {
        let is_over = |bytes| report_data.0.starts_with(digest(&SHA256, bytes).as_ref());
        match self.over {
            Over::Claims(claims) => {
                require!(is_over(claims), ReportData, "the quote is not over these claims")
            }
            Over::Key(key) => {
                require!(is_over(key), Keys, "the quote is for another key than the certificate's")
            }
        }
        Ok(())
    }
}

fn check_key_claim(claims: &[u8], key: &[u8]) -> Result<(), Refusal> {
    let hashes = key_hashes(claims).map_err(malformed)?;
    require!(!hashes.is_empty(), Keys, "the claims have no pubkey-hash, so they name no key");
    for (number, hash) in hashes {
        // From IANA's registry of named information hash algorithms.
        let algorithm = match number {
            1 => &SHA256,
            7 => &SHA384,
            8 => &SHA512,
            _ => return Err(malformed(Error::message(format!("unknown hash algorithm {number}")))),
        };
        let is_named = digest(algorithm, key).as_ref() == hash;
        require!(is_named, Keys, "the claims are for another key than the certificate's");
    }
    Ok(())
}

/// The quote and the claims.
fn tagged_evidence(cbor: &[u8]) -> Result<(&[u8], &[u8]), Error> {
    whole(cbor, |decoder| {
        expect(decoder.tag()?.as_u64() == QUOTE_TAG, "its tag is not that of a quote")?;
        expect(decoder.array()? == Some(2), "it is not a quote and claims")?;
        Ok((decoder.bytes()?, decoder.bytes()?))
    })
}

/// The algorithm and value of each `pubkey-hash`. Other claims, such as a nonce, are passed over.
fn key_hashes(claims: &[u8]) -> Result<Vec<(u64, &[u8])>, Error> {
    whole(claims, |decoder| {
        let count = decoder.map()?.ok_or_else(|| Error::message("the claims have no length"))?;
        let mut hashes = Vec::new();
        for _ in 0..count {
            if decoder.str()? != "pubkey-hash" {
                decoder.skip()?;
                continue;
            }
            hashes.push(whole(decoder.bytes()?, |entry| {
                expect(entry.array()? == Some(2), "pubkey-hash is not an algorithm and a hash")?;
                Ok((entry.u64()?, entry.bytes()?))
            })?);
        }
        Ok(hashes)
    })
}

fn whole<'a, T>(
    cbor: &'a [u8],
    read: impl FnOnce(&mut Decoder<'a>) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut decoder = Decoder::new(cbor);
    let value = read(&mut decoder)?;
    expect(decoder.position() == cbor.len(), "bytes follow an item").map(|()| value)
}

fn expect(holds: bool, otherwise: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::message(otherwise)) }
}

fn malformed(error: Error) -> Refusal {
    Refusal::new(Check::Format, format_args!("bad TCG DICE extension: {error}"))
}
