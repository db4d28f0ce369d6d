//! tor's key files: which there are, which make an identity, and how to rotate the rest.
//!
//! A node's keys are one set of [`Files`], named `keys/FILE` and `onion/SERVICE/FILE`. tor works
//! on a copy in memory, where the host cannot make a file vanish and so cause a new key.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use crate::files::{self, Files};
use crate::lock;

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

const ONION_KEYS: [&str; 2] = ["keys/secret_onion_key", NTOR_KEY];
const SIGNING_KEYS: [&str; 4] = [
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

/// Makes tor replace every key that is not an identity. The onion keys become the previous ones,
/// which tor honours through its grace period. That period starts now, as the state forgets the
/// last rotation.
pub(crate) fn rotate(keys: &mut Files, data: &mut Files) {
    if lock::is_locked(keys) {
        lock::defer_rotation(keys);
    }
    for name in ONION_KEYS {
        if let Some(key) = keys.remove(name) {
            keys.insert(format!("{name}.old"), key);
        }
    }
    keys.retain(|name, _| !SIGNING_KEYS.contains(&name.as_str()));
    if let Some(state) = data.get_mut("state") {
        let lines = state.split_inclusive(|&byte| byte == b'\n');
        let kept = lines.filter(|line| !line.starts_with(b"LastRotatedOnionKey "));
        *state = kept.flatten().copied().collect::<Vec<u8>>().into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotation_keeps_identities_and_the_previous_ntor_key() {
        let file = |name: &str| (name.to_string(), name.as_bytes().to_vec().into());
        let mut keys = Files::from([RSA_IDENTITY, MASTER_KEY, NTOR_KEY, SIGNING_KEYS[0]].map(file));
        let state = b"Guard a\nLastRotatedOnionKey 2026-01-01 00:00:00\nTorVersion x\n";
        let mut data = Files::from([("state".into(), state.to_vec().into())]);

        // A standby can be copied again before tor has made the new keys.
        for _ in 0..2 {
            rotate(&mut keys, &mut data);
            let old = format!("{NTOR_KEY}.old");
            assert_eq!(keys.keys().collect::<Vec<_>>(), [MASTER_KEY, RSA_IDENTITY, &old]);
            assert_eq!(&*keys[&old], NTOR_KEY.as_bytes());
            assert_eq!(&*data["state"], b"Guard a\nTorVersion x\n");
        }
    }
}
