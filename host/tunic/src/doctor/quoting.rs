//! What aesmd's answer says of aesmd itself, and of the platform's registration with Intel.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use tunic_aesm::{Aesmd, Error, SOCKET};

use super::finding::{Finding, State};
use super::users::User;

const PROGRAM: &str = "/opt/intel/sgx-aesm-service/aesm/aesm_service";

/// Only the BIOS of a server that must be registered has this UEFI variable.
const REGISTRATION_STATUS: &str =
    "/sys/firmware/efi/efivars/SgxRegistrationStatus-f236c5dc-a491-4bbe-bcdd-88885770df45";

const REGISTER: &str = "Register it on the bare host: install sgx-ra-service and reboot, or run \
    `PCKIDRetrievalTool -url PCCS -user_token TOKEN`. Do so again after a TCB recovery, a change \
    of processor or an SGX factory reset. The last two destroy all sealed keys.";

/// AESM_UNEXPECTED_ERROR. It is also what aesmd makes of a PCCS's 461, "platform unknown".
const UNEXPECTED: u32 = 1;

type Answer = Result<(), Error>;

/// The request with which every quote begins.
pub fn ask_aesmd() -> Answer {
    // aesmd tries a dead PCCS several times before it answers.
    Aesmd { socket: SOCKET, timeout: Duration::from_secs(60) }.target_info().map(drop)
}

pub fn check_aesmd(answer: &Answer, pccs: &Finding, users: &[User]) -> Result<Finding> {
    let shut_out = |name: &str| {
        Finding::failed(
            format!("{name} may not connect to {SOCKET}"),
            "Restart aesmd, which opens its socket to everyone; look for an override of its unit.",
        )
    };
    Ok(match answer {
        Err(Error::Unreachable(error)) if error.kind() == ErrorKind::PermissionDenied => {
            shut_out("this user")
        }
        Err(Error::Unreachable(_)) if fs::metadata(PROGRAM).is_err() => Finding::failed(
            "aesmd is not installed",
            "Run the playbook tunic.fleet.prepare, or install Intel's sgx-aesm-service, \
             libsgx-aesm-ecdsa-plugin and libsgx-aesm-quote-ex-plugin.",
        ),
        Err(Error::Unreachable(error)) => Finding::failed(
            format!("aesmd is not running ({SOCKET}: {error})"),
            "Run `systemctl enable --now aesmd`; `journalctl -u aesmd` says why it stopped.",
        ),
        Err(Error::Failed(_) | Error::Silent(_) | Error::Unintelligible(_))
            if pccs.state == State::Failed =>
        {
            Finding::skipped("aesmd runs, but needs the PCCS to quote")
        }
        Err(error @ (Error::Silent(_) | Error::Unintelligible(_))) => {
            Finding::failed(error, "Run `systemctl restart aesmd`.")
        }
        Err(Error::Failed(UNEXPECTED)) => Finding::skipped("aesmd runs, but has no certificate"),
        Err(Error::Failed(code)) => Finding::failed(
            format!("aesmd cannot start quoting (its error {code})"),
            "Install libsgx-aesm-ecdsa-plugin and libsgx-aesm-quote-ex-plugin, put the user aesmd \
             in the groups sgx and sgx_prv, and restart it; `journalctl -u aesmd` has the cause.",
        ),
        Ok(()) | Err(Error::UnknownPlatform) => {
            for user in users {
                if let Some(Err(_)) = user.attempt(|| UnixStream::connect(SOCKET))? {
                    return Ok(shut_out(&user.name));
                }
            }
            Finding::ok("it answers")
        }
    })
}

pub fn check_registration(answer: &Answer, pccs: &Finding) -> Finding {
    if answer.is_err() && pccs.state == State::Failed {
        return Finding::skipped("needs the PCCS");
    }
    registration(answer, &fs::read(REGISTRATION_STATUS).unwrap_or_default())
}

fn registration(answer: &Answer, variable: &[u8]) -> Finding {
    // Four bytes of attributes, a version, a size, the status bits, and an error code.
    let pending = match *variable {
        [_, _, _, _, 1, 0, _, _, status, _, error] if status & 1 == 0 => {
            Some(format!("the BIOS says that it is not registered (error code {error:#04x})"))
        }
        _ => None,
    };
    match (answer, pending) {
        (Ok(()), None) => Finding::ok("aesmd has a certified key for this platform"),
        (Ok(()), Some(pending)) => {
            Finding::warning(format!("aesmd has a certified key, but {pending}"), REGISTER)
        }
        (_, Some(pending)) => Finding::failed(pending, REGISTER),
        (Err(Error::UnknownPlatform), None) => Finding::failed(
            "the PCCS has no certificate for this platform",
            format!("{REGISTER} If it is registered, check the PCCS's key for Intel's service."),
        ),
        (Err(Error::Failed(UNEXPECTED)), None) => Finding::failed(
            "aesmd has no certificate; most likely this platform is not registered with the PCCS",
            format!("{REGISTER} If the PCCS's log shows no answer 461, see `journalctl -u aesmd`."),
        ),
        _ => Finding::skipped("needs a working aesmd"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPLETE: &[u8] = &[7, 0, 0, 0, 1, 0, 3, 0, 0b11, 0, 0];
    const PENDING: &[u8] = &[7, 0, 0, 0, 1, 0, 3, 0, 0b10, 0, 0xa3];

    #[test]
    fn the_bios_shows_a_pending_registration_even_without_aesmd() {
        let found = registration(&Err(Error::Failed(1)), PENDING);
        assert_eq!(found.state, State::Failed);
        assert!(found.detail.contains("0xa3"), "{found:?}");
        assert_eq!(registration(&Ok(()), PENDING).state, State::Warning);
    }

    #[test]
    fn a_registered_platform_can_still_be_unknown_to_the_pccs() {
        assert_eq!(registration(&Err(Error::UnknownPlatform), COMPLETE).state, State::Failed);
        assert_eq!(registration(&Ok(()), COMPLETE).state, State::Ok);
    }
}
