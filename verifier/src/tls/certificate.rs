//! A stranger's certificate: its key and its extensions. Its names, dates and signature are not
//! looked at, since no verdict here rests on them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use der::asn1::AnyRef;
use der::{Decode, Tag, TagNumber, Tagged};
use openssl::x509::{X509, X509Ref};
use tunic_attest::{Check, Evidence, Hex, Reader, Refusal, require};
use tunic_web_settings::tls;

/// A certificate that parses.
#[derive(Clone, Debug)]
pub struct Certificate {
    public_key: Vec<u8>,
    extensions: Vec<Extension>,
}

#[derive(Clone, Debug)]
struct Extension {
    oid: Vec<u8>,
    value: Vec<u8>,
}

impl Certificate {
    /// The most bytes that a file may have. One with two real quotes takes 14,000 in PEM.
    pub const MAX_FILE_LEN: usize = 1 << 20;

    /// Reads DER, or the first certificate in PEM, which in a chain is the server's own.
    pub fn from_file(bytes: &[u8]) -> Result<Self, Refusal> {
        let parsed = X509::from_der(bytes).ok().or_else(|| X509::from_der(&first_pem(bytes)?).ok());
        Self::new(&*parsed.ok_or_else(|| unfit("this is not a certificate in PEM or DER"))?)
    }

    /// Takes the key from OpenSSL, so that it is the very one that a handshake was checked with.
    pub fn new(certificate: &X509Ref) -> Result<Self, Refusal> {
        let public_key = certificate.public_key().and_then(|key| key.public_key_to_der());
        let public_key = public_key.map_err(|_| unfit("the certificate's key cannot be read"))?;
        let extensions = certificate.to_der().ok().and_then(|der| extensions(&der));
        let extensions = extensions.ok_or_else(|| unfit("the certificate is not in strict DER"))?;
        Ok(Self { public_key, extensions })
    }

    /// Its SubjectPublicKeyInfo, in DER.
    pub fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    /// Its key, as evidence names it.
    pub fn key_digest(&self) -> Hex<32> {
        tls::key_digest(&self.public_key)
    }

    /// The value of the extension with one of these OIDs. Two are refused, since readers could
    /// then disagree about which one counts.
    pub fn extension(&self, oids: &[&[u8]]) -> Result<Option<&[u8]>, Refusal> {
        let mut found = self.extensions.iter().filter(|it| oids.contains(&&it.oid[..]));
        let first = found.next();
        require!(found.next().is_none(), Format, "the certificate has the same extension twice");
        Ok(first.map(|extension| &extension.value[..]))
    }

    /// The evidence that a web node has put into it.
    pub fn evidence(&self) -> Result<Option<Evidence>, Refusal> {
        self.extension(&[EVIDENCE_OID_DER])?.map(evidence_in).transpose()
    }
}

fn unfit(detail: &str) -> Refusal {
    Refusal::new(Check::Format, detail)
}

/// OpenSSL's own reader would ask for a password at the terminal if a header told it to.
fn first_pem(file: &[u8]) -> Option<Vec<u8>> {
    // A raw quote has PEM inside, but is no text.
    let text = (!file.contains(&0)).then(|| String::from_utf8_lossy(file))?;
    let (_, rest) = text.split_once("-----BEGIN CERTIFICATE-----")?;
    let (base64, _) = rest.split_once("-----END CERTIFICATE-----")?;
    STANDARD.decode(base64.split_whitespace().collect::<String>()).ok()
}

/// OpenSSL has checked the structure, but its Rust binding shows no unknown extension. OIDs stay
/// bytes, because `der` has no room for a UUID in an arc.
fn extensions(certificate: &[u8]) -> Option<Vec<Extension>> {
    const EXTENSIONS: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
    fn members(sequence: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
        sequence.decode_as().ok()
    }
    let signed = *members(AnyRef::from_der(certificate).ok()?)?.first()?;
    let Some(list) = members(signed)?.into_iter().find(|field| field.tag() == EXTENSIONS) else {
        return Some(Vec::new());
    };
    let extension = |sequence| match members(sequence)?[..] {
        [oid, .., value] => {
            Some(Extension { oid: oid.value().into(), value: value.value().into() })
        }
        _ => None,
    };
    members(AnyRef::from_der(list.value()).ok()?)?.into_iter().map(extension).collect()
}

/// [`tls::EVIDENCE_OID`] in DER, without tag and length.
const EVIDENCE_OID_DER: &[u8] = &[
    0x69, 0x82, 0xeb, 0xdc, 0xaf, 0xc0, 0xc8, 0xba, 0xca, 0xb9, 0x83, 0x9a, 0xb2, 0xdd, 0x98, 0xa5,
    0xca, 0xa2, 0xfe, 0x0b,
];

/// Reads what [`tls::extension_value`] writes.
fn evidence_in(extension_value: &[u8]) -> Result<Evidence, Refusal> {
    let mut reader = Reader(extension_value);
    let (header, content) = (reader.array(), reader.counted());
    require!(
        header == Some(tls::OCTET_STRING) && content.is_some() && reader.0.is_empty(),
        Format,
        "the certificate's evidence extension is not one OCTET STRING"
    );
    Evidence::parse(content.unwrap_or_default())
}
