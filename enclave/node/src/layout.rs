//! The files that the host and the enclave share, relative to the node's folder.

/// Written by the host and distrusted by the enclave.
pub const INPUT: &str = "input";
/// The current [`crate::mailbox::Request`].
pub const REQUEST: &str = "input/request.json";
/// The operator's torrc, without includes.
pub const TORRC: &str = "input/torrc";
/// The public files that options name.
pub const INPUT_FILES: &str = "input/files";
/// For each onion service, its clients' public keys by file name.
pub const AUTHORIZED_CLIENTS: &str = "input/authorized-clients.json";
/// The onion services that the operator has declared public.
pub const PUBLIC_SERVICES: &str = "input/public-services.json";
/// The operator's `web.toml`.
pub const WEB_SETTINGS: &str = "input/web.toml";
/// The chain that the operator offers a web server.
pub const CHAIN_IN: &str = "input/chain.pem";
/// A link to the files that a web server serves.
pub const SITE: &str = "input/site";
/// The signed policy.
pub const POLICY: &str = "input/policy.json";
/// Intel's collateral, for checking others.
pub const COLLATERAL: &str = "input/collateral.json";
/// The simulated CPU. Hardware enclaves never read it.
pub const SIMULATED_CPU: &str = "input/cpu.json";
/// Where `tunic smm daemon` listens.
pub const SMM_ENDPOINT: &str = "input/smm.json";
/// The secureTCP tunnel's settings, if the node is to join one.
pub const TUNNEL: &str = "input/tunnel.json";
/// The host's [`crate::quoting::Answer`].
pub const QUOTING_ANSWER: &str = "input/quoting.json";
/// A successor's offer.
pub const OFFER_IN: &str = "input/offer";
/// A parcel for this node.
pub const PARCEL_IN: &str = "input/parcel";

/// Written by the enclave. Nothing in it is secret from the host.
pub const OUTPUT: &str = "output";
/// The newest [`crate::mailbox::Response`].
pub const RESPONSE: &str = "output/response.json";
/// The node's [`crate::mailbox::Status`].
pub const STATUS: &str = "output/status.json";
/// The newest [`crate::quoting::Question`].
pub const QUOTING_QUESTION: &str = "output/quoting.json";
/// The node's current evidence.
pub const EVIDENCE: &str = "output/evidence";
/// The same, in the certificate that a web server shows verifiers.
pub const EVIDENCE_CERTIFICATE: &str = "output/evidence.pem";
/// A web server's certificate signing request.
pub const CSR: &str = "output/request.csr";
/// The chain that a web server last accepted.
pub const CHAIN_OUT: &str = "output/chain.pem";
/// A web server's metrics.
pub const METRICS: &str = "output/metrics";
/// Evidence for the key to which others encrypt parcels.
pub const OFFER_OUT: &str = "output/offer";
/// Evidence for the node's tunnel key, for a gateway.
pub const TUNNEL_OFFER: &str = "output/tunnel-offer";
/// Evidence that names an onion node's addresses beside its tunnel, for its operator alone.
pub const TUNNEL_OWNER: &str = "output/tunnel-owner";
/// A parcel for a successor.
pub const PARCEL_OUT: &str = "output/parcel";

/// Holds the record.
pub const SEAL: &str = "seal";
/// The record, sealed to this build on this CPU.
pub const RECORD: &str = "seal/record";

/// Gramine's encrypted mount: the keys, and what is saved of tor's data directory.
pub const SEALED: &str = "sealed";

/// Memory only, under Gramine: the keys and the data directory that tor uses.
pub const WORK: &str = "work";
