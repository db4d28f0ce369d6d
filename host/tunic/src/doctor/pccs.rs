//! Asks the PCCS that Intel's quote provider library is set to use, in the way that it would.

use std::path::Path;
use std::time::Duration;

use tunic_attest::text::printable;
use tunic_verifier::collateral::API;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use super::finding::Finding;
use crate::pccs::settings::{SETTINGS, Settings};

const LIBRARY: &str = "libdcap_quoteprov.so";
const LIBRARY_FOLDERS: [&str; 3] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib", "/usr/local/lib"];
const TIMEOUT: Duration = Duration::from_secs(10);

pub fn check(url: Option<&str>) -> Finding {
    let has_library = LIBRARY_FOLDERS.iter().any(|folder| {
        ["", ".1"].iter().any(|end| Path::new(folder).join(format!("{LIBRARY}{end}")).exists())
    });
    if !has_library {
        return Finding::failed(
            "the quote provider library is missing, so quotes would carry no certificate",
            "Run the playbook tunic.fleet.prepare, or install Intel's libsgx-dcap-default-qpl.",
        );
    }
    let settings = Settings::read();
    if url.is_none() && !settings.asks_a_pccs() {
        return Finding::ok("none is asked: the certificate comes from this host's cache alone");
    }
    let Some(url) = url.or(settings.get("pccs_url")) else {
        return Finding::failed(
            format!("{SETTINGS} names no PCCS"),
            "Set pccs_url in that file, as tunic_pccs_url does in the playbook, and restart aesmd.",
        );
    };
    let verify = settings.get("use_secure_cert");
    ask(url, !verify.is_some_and(|value| value.eq_ignore_ascii_case("false")))
}

fn ask(url: &str, verify: bool) -> Finding {
    let base = url.trim_end_matches('/');
    let base =
        if base.contains("/sgx/certification/") { base.into() } else { [base, API].concat() };
    let shown = printable(&base, 200);
    let tls = TlsConfig::builder()
        .provider(TlsProvider::NativeTls)
        .root_certs(RootCerts::PlatformVerifier)
        .disable_verification(!verify);
    // aesmd does not have our environment, and so not its proxy.
    let agent = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_global(Some(TIMEOUT));
    match Agent::from(agent.build()).get(format!("{base}/qe/identity")).call() {
        Ok(response) if response.status() != 200 => Finding::failed(
            format!("{shown} answers HTTP {}", response.status().as_u16()),
            "Check that this is a PCCS with API v4; its log says whether it reaches Intel.",
        ),
        Ok(_) if verify => Finding::ok(format!("{shown} answers")),
        Ok(_) => Finding::warning(
            format!("{shown} answers, but its TLS certificate is not checked"),
            format!("Trust its certificate, and set use_secure_cert to true in {SETTINGS}."),
        ),
        Err(error) if error.to_string().contains("certificate verify failed") => Finding::failed(
            format!("this host does not trust the TLS certificate of {shown}"),
            "Give the playbook its CA's certificate as tunic_pccs_ca, or put that in \
             /usr/local/share/ca-certificates and run update-ca-certificates. It must name the \
             PCCS's host.",
        ),
        Err(error) => Finding::failed(
            format!("cannot reach {shown}: {error}"),
            format!("Start the PCCS, open the way to it, or correct pccs_url in {SETTINGS}."),
        ),
    }
}
