//! Clients' certificates. The enclave checks that the client holds the key. The server judges the
//! chain, with its own CAs, revocation lists and callbacks.

use std::sync::Arc;

use rustls::CertificateError::{self, BadEncoding, BadSignature};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{AlertDescription, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use crate::Caller;
use crate::wire::{self, Reply, State, Wishes, flag};

#[derive(Debug)]
pub struct Clients {
    caller: Arc<dyn Caller>,
    authorities: Vec<DistinguishedName>,
    is_mandatory: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Clients {
    pub fn new(
        caller: &Arc<dyn Caller>,
        wishes: &Wishes,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let authorities = wishes.authorities.iter().map(|name| name.to_vec().into()).collect();
        let is_mandatory = wishes.has(flag::NEED_CERTIFICATE);
        Self { caller: caller.clone(), authorities, is_mandatory, algorithms }
    }
}

/// `openssl x509 -req` makes certificates of version 1, which webpki reads only as an anchor.
fn key_of(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let anchor = webpki::anchor_from_trusted_cert(certificate).map_err(|_| BadEncoding)?;
    Ok(DistinguishedName::in_sequence(&anchor.subject_public_key_info).as_ref().to_vec().into())
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.authorities
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        issuers: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let note = wire::list([leaf].into_iter().chain(issuers));
        let verdict = self.caller.ask(&Reply { state: State::Asking, note, ..Reply::default() });
        // rustls sends the alert that goes with the error.
        Err(Error::InvalidCertificate(match verdict.map(AlertDescription::from) {
            Some(AlertDescription::CloseNotify) => return Ok(ClientCertVerified::assertion()),
            Some(AlertDescription::UnknownCA) => CertificateError::UnknownIssuer,
            Some(AlertDescription::CertificateExpired) => CertificateError::Expired,
            Some(AlertDescription::CertificateRevoked) => CertificateError::Revoked,
            Some(AlertDescription::UnsupportedCertificate) => CertificateError::InvalidPurpose,
            Some(AlertDescription::DecryptError) => BadSignature,
            _ => CertificateError::NotValidForName,
        }))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = key_of(leaf)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| BadEncoding)?;
        let named = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = named.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|it| key.verify_signature(*it, message, signed.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &key_of(leaf)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
