//! Remote attestation for Tunic: what an enclave says about itself, and who believes it.
//!
//! An enclave puts [`Claims`], with one [`Statement`] among them, under a quote from its
//! [`Platform`]. That makes [`Evidence`]. A [`Verifier`] holds it against a [`SignedPolicy`], Intel's
//! [`Collateral`] and the caller's [`Binding`], and returns either [`Attested`] or a [`Refusal`].
//! A [`BuildVerifier`] does so for relays of any root, by the [`Builds`] that a user trusts.
//! [`seal`] keeps secrets for the same build on the same CPU.
//!
//! Only [`platform`] does I/O. Time, in seconds since 1970, and roots of trust are parameters.

mod bytes;
mod claims;
pub mod collateral;
pub mod crypto;
mod evidence;
pub mod key_label;
mod link_key;
mod local_proof;
pub mod pairing;
pub mod platform;
pub mod policy;
pub mod quote;
mod refusal;
pub mod seal;
mod signatures;
mod statement;
mod tunnel;
mod verifier;

pub use bytes::{CpuId, Ed25519Key, Hex, HexError, Measurement, PolicyRoot, Reader, X25519Key};
pub use claims::{Claims, Origin, is_name};
pub use collateral::Collateral;
pub use dcap_qvl::TcbStatus;
pub use evidence::Evidence;
pub use key_label::KeyLabel;
pub use link_key::LinkKey;
pub use local_proof::LocalProof;
pub use platform::{OwnReport, Platform, PlatformError, SecurityVersions, SimulatedCpu};
pub use policy::{AttestationRoot, Policy, SignedPolicy};
pub use refusal::{Check, Refusal};
pub use seal::{SealError, Unsealed};
pub use statement::{NodeEvidence, Offer, Passphrase, RelayKeys, Statement, VotingKeys};
pub use tunic_role::Role;
pub use tunic_text as text;
pub use tunnel::{Tunnel, TunnelKey, TunnelKeyError};
pub use verifier::{Attested, Authentic, Expect, Purpose, Verifier};
pub use verifier::{Binding, DangerouslyUnbound, ExpectKeys, ExpectOffer, ExpectVoucher};
pub use verifier::{BuildVerifier, Builds, Listing};
