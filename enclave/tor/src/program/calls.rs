//! The calls into tor.

use std::path::Path;
use std::sync::Arc;

use tunic_attest::{RelayKeys, Verifier, VotingKeys};
use tunic_node::Severity;
use tunic_torrc::Entry;

/// The public keys that tor uses now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TorKeys {
    /// A relay's, a bridge's or an authority's.
    pub relay: Option<RelayKeys>,
    /// An authority's.
    pub voting: Option<VotingKeys>,
}

/// The tor in this process.
pub trait Tor: Send {
    /// Logs a message that the host may read whole.
    fn log(&self, severity: Severity, message: &str);
    /// Reads a torrc without acting on it.
    fn lex(&self, text: &[u8]) -> Vec<Entry>;
    /// Runs tor's own checks on a torrc, and changes nothing.
    fn validate(&self, text: &str) -> Result<(), String>;
    /// Applies a torrc. After an error the previous options stand, but may have lost listeners.
    fn configure(&self, text: &str) -> Result<(), String>;
    /// Has tor judge its peers by `verifier` from now on.
    fn trust(&self, verifier: &Arc<Verifier>);
    /// The keys, once tor has loaded them.
    fn keys(&self) -> TorKeys;
    /// Replaces the onion key. Returns whether that worked.
    fn rotate_onion_key(&self) -> bool;
    /// Answers to these ntor secret keys too, in place of those of the last call.
    fn serve_retired_keys(&self, secrets: &[[u8; 32]]);
    /// For how many seconds the network wants a replaced onion key served.
    fn onion_key_grace_period(&self) -> u64;
    /// Decrypts a master key that is under a passphrase. Returns whether that worked.
    fn unlock_master_key(&self, encrypted: &Path, passphrase: &[u8], out: &Path) -> bool;
}
