//! What `init`, `import` and `handover` say of a node.

use std::fmt;
use std::fs;

use anyhow::Result;
use serde::Serialize;
use tunic_attest::{Origin, Role};
use tunic_common::{Outcome, print_report};
use tunic_protocol::mailbox::Status;
use tunic_protocol::{Stage, layout};
use tunic_tls_settings::PLACEHOLDER;
use tunic_verifier::tor::show_fingerprint;
use tunic_web_settings::paths;

use super::folder::Folder;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    status: Status,
    simulated: bool,
    /// As tor prints it.
    fingerprint: Option<String>,
    /// The line for the policy, with words in capitals for the operator to fill in.
    dir_authority: Option<String>,
    evidence: Option<String>,
    /// A web server's certificate signing request.
    #[serde(skip_serializing_if = "Option::is_none")]
    csr: Option<String>,
}

/// Prints the report on the node in `folder`.
pub fn print(folder: &Folder, status: Status, json: bool) -> Result<Outcome> {
    let fingerprint = status.identity.relay.map(|id| show_fingerprint(&id.fingerprint));
    let dir_authority = status.identity.authority.zip(fingerprint.as_ref()).map(|(v3, relay)| {
        let v3 = show_fingerprint(&v3);
        format!("DirAuthority NICKNAME orport=ORPORT no-v2 v3ident={v3} ADDRESS:DIRPORT {relay}")
    });
    let evidence = fs::read_to_string(folder.path(layout::EVIDENCE)).ok();
    let report = Report {
        simulated: status.platform.warning().is_some(),
        fingerprint,
        dir_authority,
        evidence: evidence.filter(|_| status.stage == Stage::Active),
        csr: fs::read_to_string(folder.path(paths::CSR)).ok(),
        status,
    };
    print_report(&report, json)?;
    Ok(Outcome::Fine)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = &self.status;
        if let Some(warning) = status.platform.warning() {
            writeln!(f, "{warning}.")?;
        }
        let stage = match status.stage {
            Stage::Unborn => "without an identity",
            Stage::Active => "ready to run",
            Stage::Dormant => "dormant",
        };
        writeln!(f, "role         {}, {stage}", status.setup.role)?;
        writeln!(f, "policy root  {}", status.setup.root)?;
        writeln!(f, "measurement  {} ({})", status.measurement, status.platform)?;
        match &status.origin {
            Some(Origin::Imported) => writeln!(f, "origin       imported")?,
            Some(Origin::Born { policy_version, .. }) => {
                writeln!(f, "origin       born inside, under policy version {policy_version}")?
            }
            None => {}
        }
        if status.has_passphrase {
            writeln!(f, "keys         under a passphrase")?;
        }
        if let Some(fingerprint) = &self.fingerprint {
            writeln!(f, "fingerprint  {fingerprint}")?;
        }
        for (name, address) in &status.identity.onion_services {
            writeln!(f, "onion        {address} ({name})")?;
        }
        if let Some(digest) = &status.identity.tls_key {
            writeln!(f, "TLS key      {digest}")?;
        }
        if self.csr.is_some() {
            writeln!(f, "request      {} in the node's folder, for a CA to sign", paths::CSR)?;
        }
        if status.setup.role == Role::Tls && status.stage == Stage::Active {
            writeln!(f, "key file     {PLACEHOLDER} in the node's folder, for your server")?;
        }
        // An authority's signers need both. Other nodes' evidence is in their folder.
        match (&self.dir_authority, &self.evidence) {
            (Some(line), Some(evidence)) => write!(f, "\n{line}\n\n{evidence}"),
            (None, Some(_)) => {
                writeln!(f, "evidence     {} in the node's folder", layout::EVIDENCE)
            }
            _ => Ok(()),
        }
    }
}
