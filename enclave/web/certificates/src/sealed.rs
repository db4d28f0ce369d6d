//! The TLS key in a node's vault. These are the parts of a [`Program`] that concern it.

use anyhow::{Result, bail, ensure};
use tunic_attest::Hex;
use tunic_node::{Import, Keys, Program, Vault, files};
use tunic_protocol::{Files, Identity, Secret, Stage};

use crate::certificate;

/// The server's identity.
const TLS_KEY: &str = "keys/tls_key";

/// For [`Program::ON_NEW_MICROCODE`].
pub const ON_NEW_MICROCODE: &str = "The TLS key is kept: if the old version could leak it, make a \
    new node and revoke the certificate. The data key is replaced.";

/// The key in PKCS #8. Only a node without an identity makes one.
pub fn load(vault: &Vault<impl Program>) -> Result<Secret> {
    match vault.keys().get(TLS_KEY) {
        Some(key) => Ok(key.clone()),
        None if vault.record().stage == Stage::Unborn => {
            let key = Secret::from(certificate::new_key()?.private_key_to_pkcs8()?);
            files::write(&vault.work_folder().join(TLS_KEY), &key).map(|()| key)
        }
        None => bail!("the sealed record names no TLS key"),
    }
}

/// For [`Program::place_keys`].
pub fn place(vault: &Vault<impl Program>, keys: &Files) -> Result<()> {
    let Some(key) = keys.get(TLS_KEY) else { return Ok(()) };
    files::write(&vault.work_folder().join(TLS_KEY), key)
}

/// For [`Program::keys`]. `tls_key` is the digest of the key in the server's memory.
pub fn keys(vault: &Vault<impl Program>, tls_key: Option<Hex<32>>) -> Result<Keys<()>> {
    let key = files::read(&vault.work_folder().join(TLS_KEY), files::SMALL)?;
    // The identity is the key in the server's memory, which says nothing of the file.
    ensure!(
        vault.record().stage == Stage::Unborn || key.as_ref() == vault.keys().get(TLS_KEY),
        "the working copy of the TLS key is not the sealed one; restart the node"
    );
    let identity = Identity { tls_key, ..Identity::default() };
    let lasting = key.map(|key| (TLS_KEY.into(), key)).into_iter().collect();
    Ok(Keys { identity, lasting, confined: () })
}

/// For [`Program::import`].
pub fn import() -> Result<Import> {
    bail!("a TLS key is born inside, and cannot be imported")
}
