//! Asks the PCCS that Intel's quote provider library is set to use, in the way that it would.

use std::fs;
use std::path::Path;
use std::time::Duration;

use tunic_attest::text::printable;
use tunic_verifier::collateral::API;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use super::finding::Finding;

const SETTINGS: &str = "/etc/sgx_default_qcnl.conf";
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
    let settings = String::from_utf8_lossy(&fs::read(SETTINGS).unwrap_or_default()).into_owned();
    let Some(url) = url.or(setting(&settings, "pccs_url")) else {
        return Finding::failed(
            format!("{SETTINGS} names no PCCS"),
            "Set pccs_url in that file, as tunic_pccs_url does in the playbook, and restart aesmd.",
        );
    };
    let verify = setting(&settings, "use_secure_cert");
    ask(url, !verify.is_some_and(|value| value.eq_ignore_ascii_case("false")))
}

/// A value of the file in either of its forms: JSON with comments, or the older `NAME=VALUE`.
fn setting<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let is_comment = |part: &str| part.starts_with("//") || part.starts_with('#');
    text.lines().find_map(|line| {
        let parts = line.split([',', '{', '}']).map(str::trim).take_while(|it| !is_comment(it));
        let mut pairs = parts.filter_map(|part| part.split_once([':', '=']));
        let (_, value) = pairs.find(|(key, _)| {
            key.trim_matches(['"', ' ', '\t', '\u{feff}']).eq_ignore_ascii_case(name)
        })?;
        value.trim().trim_start_matches('"').split(['"', ' ']).next().filter(|it| !it.is_empty())
    })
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
            "Give the playbook its certificate as tunic_pccs_ca, or put that in \
             /usr/local/share/ca-certificates and run update-ca-certificates. It must name the \
             PCCS's host.",
        ),
        Err(error) => Finding::failed(
            format!("cannot reach {shown}: {error}"),
            format!("Start the PCCS, open the way to it, or correct pccs_url in {SETTINGS}."),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::setting;

    #[test]
    fn both_forms_of_the_settings_are_read() {
        for text in [
            "{\n // \"pccs_url\": \"https://old/\"\n \"pccs_url\": \"https://pccs:8081/\" // ours\n \
             ,\"use_secure_cert\": false\n}",
            "{\"use_secure_cert\":false,\"pccs_url\":\"https://pccs:8081/\"}",
            "#PCCS_URL=https://old/\r\nPCCS_URL=https://pccs:8081/\r\nUSE_SECURE_CERT=false\r\n",
        ] {
            assert_eq!(setting(text, "pccs_url"), Some("https://pccs:8081/"), "{text}");
            assert_eq!(setting(text, "use_secure_cert"), Some("false"), "{text}");
        }
    }

    #[test]
    fn a_setting_in_a_comment_is_none() {
        assert_eq!(setting("{\n  //,\"pccs_url\": \"https://old/\"\n}", "pccs_url"), None);
    }
}
