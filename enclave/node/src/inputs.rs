//! Reads what the host supplies to every node.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tunic_attest::policy::TrustedPath;
use tunic_attest::{Collateral, SignedPolicy};
use tunic_protocol::{PlatformKind, layout};
use tunic_trusted_path::daemon::Daemon;

use crate::{Program, Vault, files};

/// The policy that the host offers, if it is new and may replace `held`.
pub fn new_policy(
    vault: &Vault<impl Program>,
    held: Option<&SignedPolicy>,
    now: u64,
) -> Result<Option<SignedPolicy>> {
    let check = || {
        let path = vault.folder.join(layout::POLICY);
        let Some(bytes) = files::read(&path, SignedPolicy::MAX_LEN)? else { return Ok(None) };
        let offered = SignedPolicy::verify(&bytes, &vault.record().setup.root)?;
        if let Some(held) = held {
            offered.succeeds(held)?;
            if offered.policy().version == held.policy().version {
                return Ok(None);
            }
        }
        offered.policy().check_fresh(now)?;
        let is_real = vault.kind == PlatformKind::Sgx;
        ensure!(
            !is_real || !offered.policy().is_simulated(),
            "it trusts a simulated attestation root, and this enclave is real"
        );
        ensure!(
            !is_real || !offered.policy().trusted_path.iter().any(TrustedPath::is_simulated),
            "it trusts the simulated firmware, and this enclave is real"
        );
        // So it serves in no real network, even if a signer has listed its measurement by mistake.
        ensure!(
            vault.kind != PlatformKind::Emulated || offered.policy().is_simulated(),
            "it trusts Intel's root, and the emulated platform takes only a simulated one"
        );
        Ok(Some(offered))
    };
    check().context("the policy is refused")
}

/// The collateral that the host offers. It is signed, and checked each time it is used.
pub fn collateral(folder: &Path) -> Result<Collateral> {
    match files::read(&folder.join(layout::COLLATERAL), Collateral::MAX_LEN)? {
        Some(bytes) => Collateral::parse(&bytes).context("the collateral is refused"),
        None => Ok(Collateral::default()),
    }
}

/// The daemon that the host names. It only carries messages.
pub fn daemon(folder: &Path) -> Result<Box<Daemon>> {
    let endpoint = files::read_json(folder, layout::SMM_ENDPOINT)?
        .context("there is no way to the firmware; start `tunic smm daemon` first")?;
    Ok(Box::new(Daemon::new(endpoint)))
}
