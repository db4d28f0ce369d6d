//! The commands of a machine's owner. They check the firmware as an enclave does, so they can run
//! on another computer, through a tunnel to the daemon, and the machine's OS learns neither the
//! owner's key nor the melody.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tunic_attest::{Evidence, Expect, ExpectOffer, Hex, Purpose, Role, SignedPolicy, X25519Key};
use tunic_common::{now, print_report, secret, text};
use tunic_trust::TrustArgs;
use tunic_trusted_path::operation::{Operation, Status};
use tunic_trusted_path::{ClientKey, Firmware, PathFault};
use zeroize::Zeroizing;

use crate::{endpoint, terms_of};

const KEY_LABEL: &str = "tunic-smm-owner-key-1";
/// The places in the module's list of clients.
const MOST_ALLOWED: u8 = 8;

#[derive(clap::Args)]
struct Owner {
    /// The owner's secret key; keep it off the machine
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    trust: TrustArgs,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(
    after_help = "A key file that does not exist is made. The first to enrol owns the machine."
)]
pub struct Enrol {
    #[command(flatten)]
    owner: Owner,
    /// The secret melody: 4 to 16 notes, from 100 to 4000 Hz [default: asked for]
    #[arg(long, value_name = "HZ,…", value_delimiter = ',', value_parser = note)]
    melody: Vec<u16>,
    /// Pass the machine to this key, which then has to allow each node anew
    #[arg(long, value_name = "FILE")]
    new_key: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Allow {
    #[command(flatten)]
    owner: Owner,
    /// What `tunic smm request` wrote
    #[arg(long, value_name = "FILE")]
    evidence: PathBuf,
}

#[derive(clap::Args)]
pub struct Revoke {
    #[command(flatten)]
    owner: Owner,
    /// The node's console key, as `tunic smm list` shows it
    #[arg(value_name = "HEX")]
    console_key: X25519Key,
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    owner: Owner,
}

#[derive(Serialize)]
struct Report {
    simulated: bool,
    owner: X25519Key,
    allowed: Vec<X25519Key>,
}

fn note(text: &str) -> Result<u16, &'static str> {
    let hertz = text.trim().parse().ok().filter(|hertz| (100..=4000).contains(hertz));
    hertz.ok_or("a note is a whole number from 100 to 4000, as in 440,660,880,660")
}

/// The melody from standard input, which no shell's history keeps.
fn ask_melody() -> Result<Vec<u16>> {
    std::io::stderr().write_all(b"Melody, as 4 to 16 notes in Hz: ")?;
    let line = Zeroizing::new(std::io::stdin().lines().next().transpose()?.unwrap_or_default());
    let notes = line.split([',', ' ']).filter(|text| !text.is_empty());
    notes.map(|text| note(text).map_err(anyhow::Error::msg)).collect()
}

impl Enrol {
    pub(crate) fn run(self) -> Result<()> {
        let policy = self.owner.trust.signed_policy()?;
        let melody = if self.melody.is_empty() { ask_melody()? } else { self.melody };
        ensure!((4..=16).contains(&melody.len()), "a melody has from 4 to 16 notes");
        let is_owned = attach(&policy, &ClientKey::generate())?.welcome()?.owner.is_some();
        let key = if is_owned {
            load(&self.owner.key).context("the machine has an owner, and only their key can enrol")
        } else {
            load_or_create(&self.owner.key)
        }?;
        let mut firmware = attach(&policy, &key)?;
        if is_owned {
            require_owner(&mut firmware, &key)?;
        }
        let next = self.new_key.as_deref().map_or(Ok(key), load_or_create)?;
        let notes = melody.iter().flat_map(|note| note.to_le_bytes());
        let data = Zeroizing::new(next.public().0.into_iter().chain(notes).collect::<Vec<_>>());
        firmware.ask(Operation::Enrol, &data)?;
        firmware.close();
        self.owner.act(&policy, &next, None)
    }
}

impl Allow {
    pub(crate) fn run(self) -> Result<()> {
        let verifier = self.owner.trust.verifier()?;
        let evidence = Evidence::from_document(&text::read("evidence", &self.evidence, 1 << 20)?)?;
        let fix = "that file is no request; `tunic smm request` writes one";
        let roles = &[Role::Relay, Role::Bridge, Role::Authority, Role::Onion, Role::Client];
        let expect =
            Expect { program: "tor", roles, binding: ExpectOffer, purpose: Purpose::Transfer };
        let node = verifier.verify(&evidence.context(fix)?, &expect, now());
        let console_key = node.context("the node is refused")?.bound.console_key.context(fix)?;
        let change = Some((Operation::Allow, console_key));
        self.owner.act(verifier.policy(), &load(&self.owner.key)?, change)
    }
}

impl Revoke {
    pub(crate) fn run(self) -> Result<()> {
        let (policy, key) = (self.owner.trust.signed_policy()?, load(&self.owner.key)?);
        self.owner.act(&policy, &key, Some((Operation::Revoke, self.console_key)))
    }
}

impl List {
    pub(crate) fn run(self) -> Result<()> {
        self.owner.act(&self.owner.trust.signed_policy()?, &load(&self.owner.key)?, None)
    }
}

impl Owner {
    /// Allows or revokes a node's key, if there is a `change`, and reports what holds after it.
    fn act(
        &self,
        policy: &SignedPolicy,
        key: &ClientKey,
        change: Option<(Operation, X25519Key)>,
    ) -> Result<()> {
        let mut firmware = attach(policy, key)?;
        require_owner(&mut firmware, key)?;
        if let Some((operation, node)) = change {
            firmware.ask(operation, &node.0)?;
        }
        let simulated = firmware.measured().simulated || policy.policy().is_simulated();
        let report = Report { simulated, owner: key.public(), allowed: allowed(&mut firmware)? };
        firmware.close();
        print_report(&report, self.json)
    }
}

/// The clients that may use the keyboard and the serial port.
fn allowed(firmware: &mut Firmware) -> Result<Vec<X25519Key>> {
    let mut clients = Vec::new();
    for place in 0..MOST_ALLOWED {
        let key = firmware.ask(Operation::List, &[place])?;
        clients.extend(key[..].try_into().ok().map(X25519Key));
    }
    Ok(clients)
}

fn attach(policy: &SignedPolicy, key: &ClientKey) -> Result<Firmware> {
    Ok(Firmware::attach(endpoint::daemon()?, terms_of(policy)?, key.clone())?)
}

fn require_owner(firmware: &mut Firmware, key: &ClientKey) -> Result<()> {
    let cause = match firmware.welcome()?.owner {
        Some(owner) if owner == key.public() => return Ok(()),
        Some(owner) => format!("the machine's owner is {owner}, and this key {}", key.public()),
        None => "the machine has no owner yet; run `tunic smm enrol`".into(),
    };
    Err(PathFault::Refused(Status::NotAllowed)).context(cause)
}

fn load(path: &Path) -> Result<ClientKey> {
    let bytes = Zeroizing::new(text::read("owner's key", path, 4096)?);
    let read = || {
        let text = std::str::from_utf8(&bytes).ok()?;
        text.trim().strip_prefix(KEY_LABEL)?.trim().parse::<Hex<32>>().ok()
    };
    let secret = read().with_context(|| format!("{} is not an owner's key", path.display()))?;
    Ok(ClientKey(secret.0.into()))
}

fn load_or_create(path: &Path) -> Result<ClientKey> {
    if !path.exists() {
        let text = Zeroizing::new(format!("{KEY_LABEL} {}\n", Hex(*ClientKey::generate().0)));
        secret::create(path, text.as_bytes())?;
    }
    load(path)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.simulated {
            writeln!(f, "SIMULATED: the firmware or the enclaves are, so this protects nothing.")?;
        }
        writeln!(f, "owner    {}", self.owner)?;
        if self.allowed.is_empty() {
            writeln!(f, "allowed  no node")?;
        }
        self.allowed.iter().try_for_each(|key| writeln!(f, "allowed  {key}"))
    }
}
