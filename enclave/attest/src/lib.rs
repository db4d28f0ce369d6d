//! Remote attestation for Tunic: what an enclave says about itself, and who believes it.
//!
//! An enclave puts [`Claims`] under a quote from its [`Platform`], which makes [`Evidence`].
//! A [`Verifier`] holds that against a [`SignedPolicy`] and Intel's [`Collateral`], and returns
//! either [`Attested`] or a [`Refusal`]. [`seal`] keeps secrets for the same build on the same CPU.
//!
//! Only [`platform`] does I/O. Time, in seconds since 1970, and roots of trust are parameters.

mod bytes;
mod claims;
pub mod collateral;
mod crypto;
mod evidence;
pub mod key_label;
mod link_key;
mod local_proof;
pub mod platform;
pub mod policy;
pub mod quote;
mod refusal;
pub mod seal;
#[cfg(feature = "vendor")]
pub mod simulation;
pub mod text;
pub mod tls;
mod tunnel;
mod verifier;

pub use bytes::{CpuId, Hex, HexError, Measurement, PolicyRoot, Reader};
pub use claims::{Claims, Origin, Passphrase, RelayKeys, Role, UnknownRole, VotingKeys};
pub use collateral::Collateral;
pub use dcap_qvl::TcbStatus;
pub use evidence::Evidence;
pub use key_label::KeyLabel;
pub use link_key::LinkKey;
pub use local_proof::LocalProof;
pub use platform::{OwnReport, Platform, PlatformError, SecurityVersions, SimulatedCpu};
#[cfg(feature = "vendor")]
pub use policy::PolicyKey;
pub use policy::{AttestationRoot, Policy, SignedPolicy};
pub use refusal::{Check, Refusal};
pub use seal::{SealError, Unsealed};
pub use tunnel::{Tunnel, TunnelKey, TunnelKeyError};
pub use verifier::{Attested, Authentic, Expect, ExpectKeys, Purpose, Verifier};
