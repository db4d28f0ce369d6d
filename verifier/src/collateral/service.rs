//! HTTP to a PCCS or to Intel's Provisioning Certification Service.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tunic_attest::text::printable;
use ureq::Agent;
use ureq::http::HeaderMap;

use crate::http::{self, Route};

const ATTEMPTS: u32 = 4;
const LONGEST_WAIT: u64 = 60;
const MAX_BODY_LEN: u64 = 1 << 20;

/// A successful response.
pub struct Response {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub struct Service {
    agent: Agent,
}

impl Service {
    /// `ca_pem` replaces the system's TLS roots: a PCCS usually has a certificate of its own.
    pub fn new(url: &str, ca_pem: Option<&[u8]>, route: Route) -> Result<Self> {
        let uri = http::parse_url(url);
        let uri = uri.with_context(|| format!("{url} is not a URL such as https://HOST:8081"))?;
        let config =
            http::config(&uri, ca_pem, route)?.http_status_as_error(false).max_redirects(0);
        Ok(Self { agent: config.build().into() })
    }

    /// Gets a document, or `None` if the service has none. Waits and asks again while it is busy.
    pub fn get(&self, url: &str) -> Result<Option<Response>> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let mut response = self.agent.get(url).call().map_err(|error| {
                anyhow!(
                    "cannot get {url}: {error}; check the address, and --tls-ca for a private certificate"
                )
            })?;
            let headers = response.headers().clone();
            let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
            let status = response.status().as_u16();
            match status {
                200 => {
                    let body = response.body_mut().with_config().limit(MAX_BODY_LEN).read_to_vec();
                    let body = body.with_context(|| format!("cannot read {url}"))?;
                    return Ok(Some(Response { headers, body }));
                }
                // Intel answers 410 for an evaluation that is older than its standard one.
                404 | 410 => return Ok(None),
                429 | 500 | 502..=504 => {
                    let asked =
                        header("Retry-After").and_then(|seconds| seconds.trim().parse().ok());
                    let wait = asked.unwrap_or(1 << (attempt - 1));
                    let cause = if status == 429 { "is rate limited" } else { "is failing" };
                    ensure!(
                        attempt < ATTEMPTS,
                        "{url} {cause} (HTTP {status}, {attempt} times); try later"
                    );
                    ensure!(
                        wait <= LONGEST_WAIT,
                        "{url} {cause} (HTTP {status}); try again in {wait} s"
                    );
                    eprintln!("{url} {cause} (HTTP {status}); asking again in {wait} s");
                    sleep(Duration::from_secs(wait));
                }
                _ => {
                    let said =
                        header("Error-Message").map(|text| format!(" ({})", printable(text, 200)));
                    bail!(
                        "{url} answered HTTP {status}{}; is that a service with API v4?",
                        said.unwrap_or_default()
                    );
                }
            }
        }
    }
}
