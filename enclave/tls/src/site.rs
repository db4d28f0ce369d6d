//! Turns a caller's wishes into rustls' settings. This file decides the least that a peer gets.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::crypto::CryptoProvider;
use rustls::crypto::SupportedKxGroup;
use rustls::crypto::ring::{self as backend, cipher_suite, kx_group};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, ServerConfig};
use rustls::sign::SingleCertAndKey;
use rustls::{SupportedCipherSuite, version};

use crate::clients::Clients;
use crate::resumption::Resumption;
use crate::wire::{Wishes, flag};
use crate::{Caller, Keeper};

/// Each is an AEAD, with keys from an ephemeral exchange.
pub static SUITES: [SupportedCipherSuite; 6] = [
    cipher_suite::TLS13_AES_128_GCM_SHA256,
    cipher_suite::TLS13_AES_256_GCM_SHA384,
    cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
    cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
    cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
    cipher_suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
];
static GROUPS: [&dyn SupportedKxGroup; 3] =
    [kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
const MAX_TICKETS: u8 = 8;

/// Those of `ours` that the caller names, in its order.
fn narrow<T: Copy>(ours: &[T], wished: &[u8], number: fn(&T) -> u16) -> Vec<T> {
    let numbers = wished.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair));
    let known = numbers.filter_map(|wish| ours.iter().find(|it| number(it) == wish));
    known.take(ours.len()).copied().collect()
}

pub(crate) fn config(
    keeper: &Arc<Keeper>,
    caller: &Arc<dyn Caller>,
    wishes: &Wishes,
) -> Result<ServerConfig> {
    #[allow(deprecated, reason = "It has no post-quantum group, and nor has OpenSSL 3.0")]
    let provider = CryptoProvider {
        cipher_suites: narrow(&SUITES, wishes.suites, |it| it.suite().into()),
        kx_groups: narrow(&GROUPS, wishes.groups, |it| it.name().into()),
        ..backend::default_provider()
    };
    let clients: Arc<dyn ClientCertVerifier> = match wishes.has(flag::ASK_CERTIFICATE) {
        true => Arc::new(Clients::new(caller, wishes, provider.signature_verification_algorithms)),
        false => Arc::new(NoClientAuth),
    };
    let versions = [(flag::TLS_1_2, &version::TLS12), (flag::TLS_1_3, &version::TLS13)];
    let versions = versions.into_iter().filter(|(flag, _)| wishes.has(*flag));
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&versions.map(|(_, version)| version).collect::<Vec<_>>())
        .context("the server allows no version, cipher or group that the enclave has")?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(keeper.certified(wishes))));

    config.ignore_client_order = wishes.has(flag::SERVER_ORDER);
    config.alpn_protocols.extend((!wishes.protocol.is_empty()).then(|| wishes.protocol.into()));
    config.send_tls13_tickets = wishes.tickets.min(MAX_TICKETS).into();
    let resumption = Arc::new(Resumption::new(keeper, wishes));
    (config.ticketer, config.session_storage) = (resumption.clone(), resumption);
    Ok(config)
}
