//! HTTP as every command speaks it.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use openssl::x509::X509;
use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsProvider};
use ureq::typestate::AgentScope;
use ureq::{Agent, Proxy};

/// How requests leave this host.
#[derive(Clone, Copy, Debug, Default)]
pub enum Route {
    /// Straight, or through the proxy that the environment names.
    #[default]
    Direct,
    /// Through this HTTPTunnelPort of tor's, which also resolves the names.
    Tor(SocketAddr),
}

/// Reads an http or https URL.
pub(crate) fn parse_url(url: &str) -> Option<Uri> {
    url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
}

fn is_loopback(uri: &Uri) -> bool {
    matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

/// Whether a request to `address` leaves this host, which one for a file or for loopback does not.
pub fn is_remote(address: &str) -> bool {
    parse_url(address).is_some_and(|uri| !is_loopback(&uri))
}

/// The settings for requests to `uri`. `ca_pem` replaces the system's TLS roots.
pub(crate) fn config(
    uri: &Uri,
    ca_pem: Option<&[u8]>,
    route: Route,
) -> Result<ConfigBuilder<AgentScope>> {
    let roots = match ca_pem {
        Some(pem) => {
            let stack = X509::stack_from_pem(pem).ok().filter(|stack| !stack.is_empty());
            let roots = stack.context("--tls-ca is not a file of PEM certificates")?.into_iter();
            let roots = roots.map(|it| Ok(Certificate::from_der(&it.to_der()?).to_owned()));
            RootCerts::new_with_certs(&roots.collect::<Result<Vec<_>>>()?)
        }
        None => RootCerts::PlatformVerifier,
    };
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build();
    let within = |seconds| {
        Agent::config_builder().tls_config(tls).timeout_global(Some(Duration::from_secs(seconds)))
    };
    let is_onion = uri.host().is_some_and(|host| host.to_lowercase().ends_with(".onion"));
    Ok(match route {
        Route::Direct if is_onion && Proxy::try_from_env().is_none() => {
            bail!("{uri} can be reached only over Tor")
        }
        _ if is_loopback(uri) => within(30).proxy(None),
        Route::Direct => within(30),
        // As long as tor itself tries.
        Route::Tor(port) => within(120).proxy(Some(Proxy::new(&format!("http://{port}"))?)),
    })
}
