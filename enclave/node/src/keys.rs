//! tor's key files: which there are, which last, and which are short-term.
//!
//! A node's keys are one set of [`Files`], named `keys/FILE` and `onion/SERVICE/FILE`. tor works
//! on a copy in memory, where the host cannot make a file vanish and so cause a new key.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use crate::files::{self, Files};

/// A relay's RSA identity.
pub const RSA_IDENTITY: &str = "keys/secret_id_key";
/// A relay's Ed25519 identity.
pub const MASTER_KEY: &str = "keys/ed25519_master_id_secret_key";
/// Its public half.
pub const MASTER_PUBLIC_KEY: &str = "keys/ed25519_master_id_public_key";
/// The same, under a passphrase.
pub const ENCRYPTED_MASTER_KEY: &str = "keys/ed25519_master_id_secret_key_encrypted";
/// The key that clients use to extend circuits to a relay.
pub const NTOR_KEY: &str = "keys/secret_onion_key_ntor";
/// How the name of a family key ends.
pub const FAMILY_KEY_SUFFIX: &str = ".secret_family_key";
/// An onion service's identity, in its folder.
pub const ONION_SECRET_KEY: &str = "hs_ed25519_secret_key";
/// An empty file in an onion service's folder, which says that it has had authorised clients.
pub const ONION_IS_PRIVATE: &str = "private";
/// A web server's identity.
pub const TLS_KEY: &str = "keys/tls_key";

/// The one before it, as release 0.1.0 hands it over.
pub(crate) const PREVIOUS_NTOR_KEY: &str = "keys/secret_onion_key_ntor.old";

const IDENTITY_KEYS: [&str; 5] =
    [RSA_IDENTITY, MASTER_KEY, MASTER_PUBLIC_KEY, "keys/authority_identity_key", TLS_KEY];
const SHORT_TERM_KEYS: [&str; 6] = [
    NTOR_KEY,
    "keys/secret_onion_key",
    "keys/ed25519_signing_secret_key",
    "keys/ed25519_signing_cert",
    "keys/authority_signing_key",
    "keys/authority_certificate",
];

/// What a successor needs of tor's data directory. tor downloads the rest again.
pub(crate) const LASTING_DATA: [&str; 4] =
    ["state", "key-pinning-journal", "router-stability", "sr-state"];

/// Whether `name` is that of a family key.
pub(crate) fn is_family_key(name: &str) -> bool {
    name.strip_prefix("keys/")
        .is_some_and(|file| file.ends_with(FAMILY_KEY_SUFFIX) && files::is_plain_name(file))
}

/// The service and the file in a name `onion/SERVICE/FILE`.
pub fn onion_file(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("onion/")?.split_once('/')
}

/// Reads the keys from tor's copy.
pub(crate) fn collect(work: &Path) -> Result<Files> {
    let mut keys = Files::new();
    for path in files::list(work)? {
        let name = path.strip_prefix(work)?.display().to_string();
        let is_key = name.starts_with("keys/")
            || onion_file(&name).is_some_and(|(_, file)| !file.contains('/'));
        if is_key {
            keys.extend(files::read(&path, files::SMALL)?.map(|bytes| (name, bytes)));
        }
    }
    Ok(keys)
}

/// The address of each onion service.
pub(crate) fn onion_addresses(keys: &Files) -> BTreeMap<String, String> {
    let address = |(name, bytes): (&String, &files::Secret)| match onion_file(name) {
        Some((service, "hostname")) => {
            Some((service.into(), String::from_utf8_lossy(bytes).trim().into()))
        }
        _ => None,
    };
    keys.iter().filter_map(address).collect()
}

/// Those of `keys` that a node keeps for life, and hands over.
pub(crate) fn lasting(keys: &Files) -> Files {
    only(keys, |name| {
        IDENTITY_KEYS.contains(&name) || is_family_key(name) || onion_file(name).is_some()
    })
}

/// Those of `keys` that tor replaces from time to time.
pub(crate) fn short_term(keys: &Files) -> Files {
    only(keys, |name| SHORT_TERM_KEYS.contains(&name))
}

fn only(keys: &Files, is_wanted: impl Fn(&str) -> bool) -> Files {
    keys.clone().into_iter().filter(|(name, _)| is_wanted(name)).collect()
}
