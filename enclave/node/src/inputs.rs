//! Reads what the host supplies, and turns it into tor's configuration.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tunic_attest::policy::TrustedPath;
use tunic_attest::{Collateral, SignedPolicy};
use tunic_torrc::{Effective, MAX_SHOWN, Paths, judge, offline, quote};
use tunic_trusted_path::daemon::Daemon;

use crate::files;
use crate::platform::PlatformKind;
use crate::vault::Vault;
use crate::{Severity, Tor, layout};

/// The policy that the host offers, if it is new and may replace `held`.
pub fn new_policy(
    vault: &Vault,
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
    let json = files::read(&folder.join(layout::SMM_ENDPOINT), files::SMALL)?
        .context("there is no way to the firmware; start `tunic smm daemon` first")?;
    let endpoint = serde_json::from_slice(&json).context("the daemon's endpoint is malformed")?;
    Ok(Box::new(Daemon::new(endpoint)))
}

/// The operator's torrc, not yet judged.
pub fn torrc(folder: &Path) -> Result<Vec<u8>> {
    let text = files::read(&folder.join(layout::TORRC), files::SMALL)?.unwrap_or_default();
    ensure!(!text.contains(&0), "the torrc holds a NUL byte; save it as plain text");
    Ok(text.to_vec())
}

/// Judges `torrc` under `policy`, first by the table and then by tor's own checks.
pub fn validate(
    vault: &Vault,
    tor: &dyn Tor,
    policy: &SignedPolicy,
    torrc: &[u8],
) -> Result<Effective> {
    let effective = judged(vault, tor, policy, torrc)?;
    tor.validate(&effective.text).map_err(|e| anyhow!("tor refuses the configuration: {e}"))?;
    for notice in effective.notices.iter().take(MAX_SHOWN) {
        tor.log(Severity::Notice, &notice.to_string());
    }
    Ok(effective)
}

/// Judges `torrc` under `policy` by our own rules alone. Only the policy can fail an empty one.
pub fn judged(
    vault: &Vault,
    tor: &dyn Tor,
    policy: &SignedPolicy,
    torrc: &[u8],
) -> Result<Effective> {
    let from_policy = tor.lex(policy.policy().tor_options.join("\n").as_bytes());
    let paths = paths(vault, &vault.data_folder());
    let judge = if crate::tunnel::is_joined() { tunic_torrc::judge_in_tunnel } else { judge };
    judge(&tor.lex(torrc), &from_policy, vault.record().setup.role, &paths).map_err(|refusals| {
        let lines: Vec<_> = refusals.iter().take(MAX_SHOWN).map(ToString::to_string).collect();
        anyhow!("the configuration is refused:\n{}", lines.join("\n"))
    })
}

/// Has tor load or make the node's keys and those of `onion_services`, with the network off and
/// a data directory that is thrown away.
pub fn configure_offline(vault: &Vault, tor: &dyn Tor, onion_services: &[String]) -> Result<()> {
    let paths = paths(vault, &vault.folder.join(layout::WORK).join("data"));
    let mut text = offline(vault.record().setup.role, &paths);
    for service in onion_services {
        ensure!(files::is_plain_name(service), "{service:?} is not a name for an onion service");
        let folder = quote(&format!("{}/{service}", paths.onion));
        text += &format!("HiddenServiceDir {folder}\nHiddenServicePort 1\n");
    }
    tor.configure(&text).map_err(|error| anyhow!("tor cannot load the keys: {error}"))
}

fn paths(vault: &Vault, data: &Path) -> Paths {
    let path = |name: &str| vault.folder.join(name).display().to_string();
    Paths {
        data: data.display().to_string(),
        keys: path(layout::WORK) + "/keys",
        onion: path(layout::WORK) + "/onion",
        inputs: path(layout::INPUT_FILES),
        output: path(layout::OUTPUT),
    }
}
