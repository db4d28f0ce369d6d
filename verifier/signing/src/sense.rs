//! Terms that no signer can mean. Nodes obey them safely, so only signers' tools look for them.

use tunic_attest::policy::{Machines, TimeServer, TrustedPath};
use tunic_attest::{Policy, Refusal, TcbStatus, is_name, require};

/// Refuses those, and all that a node would.
pub fn check_sense(policy: &Policy) -> Result<(), Refusal> {
    policy.validate()?;
    require!(policy.issued < policy.expires, Policy, "expires must be later than issued");
    for (program, releases) in &policy.programs {
        require!(is_name(program), Policy, "{program:?} is not a name for a program");
        let plain = releases.iter().all(|release| !release.note.contains(char::is_control));
        require!(plain, Policy, "a note for {program} holds a control character");
    }
    require!(!policy.tcb_statuses.is_empty(), Policy, "tcb_statuses must name a status");
    let revoked = policy.tcb_statuses.contains(&TcbStatus::Revoked);
    require!(!revoked, Policy, "tcb_statuses cannot accept Revoked");
    let percent = policy.bandwidth.map(|bandwidth| bandwidth.percent_of_peak);
    require!(percent != Some(0), Policy, "bandwidth.percent_of_peak must be above 0");
    let has_role = policy.tunnel.iter().all(|terms| !terms.roles.is_empty());
    require!(has_role, Policy, "tunnel.roles must name a role");
    policy.machines.iter().try_for_each(check_machines)?;
    policy.trusted_path.iter().try_for_each(check_trusted_path)
}

/// The same for a policy's or a user's terms on machines.
pub fn check_machines(Machines { allow, advisories, .. }: &Machines) -> Result<(), Refusal> {
    require!(
        allow.iter().all(|allowed| !allowed.is_empty()),
        Policy,
        "the list of allowed machines is empty, so none would count; leave it out to allow any"
    );
    let is_word = |part: &str| part.bytes().all(|it| it.is_ascii_uppercase());
    let is_number = |part: &str| part.len() == 5 && part.bytes().all(|it| it.is_ascii_digit());
    for advisory in advisories {
        let parts: Vec<_> = advisory.split('-').collect();
        require!(
            matches!(parts[..], [maker, kind, n] if is_word(maker) && is_word(kind) && is_number(n)),
            Policy,
            "{advisory:?} is not an advisory as Intel writes them, such as INTEL-SA-00334"
        );
    }
    Ok(())
}

fn check_trusted_path(terms: &TrustedPath) -> Result<(), Refusal> {
    require!(
        !terms.firmware.is_empty() && !terms.tpm_keys.is_empty(),
        Policy,
        "trusted_path needs a firmware and a TPM key; `tunic smm enrol-host` prints both"
    );
    let Some(clock) = &terms.clock else { return Ok(()) };
    require!(!clock.roles.is_empty(), Policy, "trusted_path.clock.roles must name a role");
    for TimeServer { address, .. } in &clock.roughtime {
        require!(
            is_host_and_port(address),
            Policy,
            "the Roughtime address {address:?} must be HOST:PORT, or [IPV6]:PORT"
        );
    }
    Ok(())
}

fn is_host_and_port(address: &str) -> bool {
    let is_name = |host: &str| {
        (1..=200).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
    };
    address.rsplit_once(':').is_some_and(|(host, port)| {
        port.parse::<u16>().is_ok_and(|port| port > 0)
            && (is_name(host) || address.parse::<std::net::SocketAddr>().is_ok())
    })
}
