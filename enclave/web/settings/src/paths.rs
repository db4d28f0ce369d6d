//! The web server's files that the host writes or reads, relative to the node's folder.

/// The operator's `web.toml`.
pub const WEB_SETTINGS: &str = "input/web.toml";
/// The chain that the operator offers a web server.
pub const CHAIN_IN: &str = "input/chain.pem";
/// A link to the files that a web server serves.
pub const SITE: &str = "input/site";
/// The node's evidence, in the certificate that a web server shows verifiers.
pub const EVIDENCE_CERTIFICATE: &str = "output/evidence.pem";
/// A web server's certificate signing request.
pub const CSR: &str = "output/request.csr";
/// The chain that a web server last accepted.
pub const CHAIN_OUT: &str = "output/chain.pem";
/// A web server's metrics.
pub const METRICS: &str = "output/metrics";
