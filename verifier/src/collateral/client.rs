//! The requests of API v4. Each gives a checked document, or `None` if the service has none.

use anyhow::{Context, Result};
use openssl::x509::X509;
use serde::Deserialize;
use tunic_attest::Hex;
use tunic_common::text;

use super::documents::{Issuer, SignedJson, revocation_list};
use super::service::{Response, Service};

/// The member that a document's signature covers, and the header that has its issuers.
pub struct Kind {
    member: &'static str,
    header: &'static str,
}

pub const TCB_INFO: Kind = Kind { member: "tcbInfo", header: "TCB-Info-Issuer-Chain" };
pub const QE_IDENTITY: Kind =
    Kind { member: "enclaveIdentity", header: "SGX-Enclave-Identity-Issuer-Chain" };

/// Which TCB evaluation to ask for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    /// The oldest that will do. Intel's standard one lags a recovery by about a year.
    pub least: u32,
    /// The newest that Intel has published.
    pub is_early: bool,
}

/// The service has answered, with a document that is of no use.
#[derive(Debug)]
pub struct Unsound(String);

impl std::fmt::Display for Unsound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot use {}", self.0)
    }
}

pub struct Client {
    pub service: Service,
    pub base: String,
    pub root: X509,
    pub now: u64,
}

impl Client {
    /// The document of the oldest evaluation on offer that is `wanted`, or else of the newest.
    /// `query` ends with `?` or `&`.
    pub fn signed(&self, query: &str, kind: &Kind, wanted: Wanted) -> Result<Option<SignedJson>> {
        // Intel's service gives any evaluation from its standard one on. A PCCS ignores the number.
        let exact = format!("tcbEvaluationDataNumber={}", wanted.least);
        let choices = ["update=standard", &exact, "update=early"];
        let mut newest = None;
        for choice in choices.into_iter().skip(if wanted.is_early { 2 } else { 0 }) {
            let parse =
                |body: &[u8], issuer| SignedJson::parse(body, kind.member, &issuer, self.now);
            newest = self.issued(&format!("{query}{choice}"), kind.header, parse)?.or(newest);
            if newest.as_ref().is_none_or(|it| it.evaluation >= wanted.least) {
                break;
            }
        }
        Ok(newest)
    }

    pub fn pck_crl(&self, ca: &str) -> Result<Option<(String, Vec<u8>)>> {
        self.issued(
            &format!("pckcrl?ca={ca}&encoding=der"),
            "SGX-PCK-CRL-Issuer-Chain",
            |body, issuer| {
                Ok((issuer.chain, revocation_list(body, &issuer.certificate, self.now)?))
            },
        )
    }

    /// Every CPU model that the service knows. Intel's has this list, and a PCCS does not.
    pub fn models(&self) -> Result<Option<Vec<Hex<6>>>> {
        #[derive(Deserialize)]
        struct Model {
            fmspc: Hex<6>,
        }
        let url = format!("{}/fmspcs", self.base);
        let Some(response) = self.service.get(&url)? else { return Ok(None) };
        let models: Vec<Model> =
            text::parse_json(&response.body).with_context(|| format!("cannot use {url}"))?;
        Ok(Some(models.into_iter().map(|model| model.fmspc).collect()))
    }

    pub fn root_crl(&self, url: &str) -> Result<Vec<u8>> {
        let response = self.service.get(url)?;
        let response =
            response.with_context(|| format!("nothing at {url}; pass --root-crl-url"))?;
        revocation_list(&response.body, &self.root, self.now)
            .with_context(|| format!("cannot use {url}"))
    }

    /// Gets a document that comes with its issuer chain in a header.
    fn issued<T>(
        &self,
        query: &str,
        header: &str,
        read: impl FnOnce(&[u8], Issuer) -> Result<T>,
    ) -> Result<Option<T>> {
        let url = format!("{}/{query}", self.base);
        let Some(Response { headers, body }) = self.service.get(&url)? else { return Ok(None) };
        // Some PCCS releases keep the prefix that API v3 had on the TCB info's header.
        let chain = headers.get(header).or_else(|| headers.get(format!("SGX-{header}")));
        chain
            .with_context(|| format!("it has no {header} header"))
            .and_then(|chain| Issuer::parse(chain.as_bytes(), &self.root))
            .and_then(|issuer| read(&body, issuer).map(Some))
            .context(Unsound(url))
    }
}
