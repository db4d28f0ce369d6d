//! `tunic import`: reads a plain tor's keys, and encrypts them to an enclave that it has verified.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tunic_attest::{Evidence, Role};
use tunic_common::{Outcome, files, say};
use tunic_protocol::mailbox::Order;
use tunic_protocol::parcel::{Contents, Receiver};
use tunic_protocol::{Files, Secret, layout};
use tunic_torrc::keys;
use tunic_trust::TrustArgs;

use super::folder::{Folder, MAX_TEXT_LEN, NewNode, POLICY};
use super::onion::{self, Private, Reason};
use super::{handover, report};
use crate::Refused;
use crate::torrc::{Service, services_of};

const MAX_KEY_LEN: usize = 16 << 10;

/// How tor's key files begin, and the length of those that have one.
const RSA_KEY: (&[u8], Option<usize>) = (b"-----BEGIN RSA PRIVATE KEY-----", None);
const ED25519_KEY: (&[u8], Option<usize>) = (b"== ed25519v1-secret: type0 ==", Some(96));
const FAMILY_KEY: (&[u8], Option<usize>) = (b"== ed25519v1-secret: fmly-id ==", Some(96));
const NTOR_KEY: (&[u8], Option<usize>) = (b"== c25519v1: onion ==", Some(96));
const BOXED_KEY: (&[u8], Option<usize>) = (b"== Boxed Ed25519 key: master ==", None);

#[derive(clap::Args)]
#[command(
    after_help = "An imported identity keeps its name and reputation, and its evidence says \
    that it is imported. The source files are only read. Where the keys must not come to the node's \
    host, run `tunic handover offer` there, this command with --offer and --out where the keys \
    are, and `tunic handover take` there again."
)]
pub struct Args {
    /// The node's folder: a new one, unless only family keys are added
    #[arg(required_unless_present = "offer", conflicts_with = "offer")]
    dir: Option<PathBuf>,
    /// A relay's DataDirectory or keys folder, or an onion service's folder (repeatable)
    #[arg(long, value_name = "DIR", required_unless_present = "family_key")]
    from: Vec<PathBuf>,
    /// A relay's offline ed25519_master_id_secret_key, encrypted or not
    #[arg(long, value_name = "FILE", requires = "from")]
    master_key: Option<PathBuf>,
    /// Read the master key's passphrase from this file [default: ask]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// A NAME.secret_family_key; it replaces the node's key of that name (repeatable)
    #[arg(long, value_name = "FILE")]
    family_key: Vec<PathBuf>,
    /// Encrypt to this offer from a node elsewhere, instead of importing into DIR
    #[arg(long, value_name = "FILE", requires_all = ["out", "policy"])]
    offer: Option<PathBuf>,
    /// Where to write the parcel for that node
    #[arg(long, value_name = "FILE", requires = "offer")]
    out: Option<PathBuf>,
    #[command(flatten)]
    new: NewNode,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(mut self) -> Result<Outcome> {
        let keys = self.read_keys()?;
        let passphrase =
            keys.contains_key(keys::ENCRYPTED_MASTER_KEY).then(|| self.passphrase()).transpose()?;
        let (services, private) = services_in(&keys);
        let contents = Contents::Import { keys, passphrase };

        if let (Some(offer), Some(out)) = (&self.offer, &self.out) {
            let NewNode { policy, root, collateral, .. } = self.new;
            seal(&contents, offer, &TrustArgs { policy, root, collateral }, self.new.role, out)?;
            say!("Carry {} to the node, for `tunic handover take`.", out.display());
            return Ok(Outcome::Fine);
        }

        let dir = self.dir.unwrap_or_default();
        if !Folder::exists(&dir) {
            ensure!(!self.from.is_empty(), "a family key needs a node; run `tunic init` first");
            let of_keys = match services.is_empty() {
                false => Role::Onion,
                true if self.from.iter().any(|folder| was_bridge(folder)) => Role::Bridge,
                true => Role::Relay,
            };
            let in_torrc = self.new.role_in_torrc(&dir)?;
            // A torrc can make a relay's keys a bridge's, but only --role does the reverse.
            let as_bridge = in_torrc.filter(|role| (*role, of_keys) == (Role::Bridge, Role::Relay));
            self.new.role.get_or_insert(as_bridge.unwrap_or(of_keys));
        }
        if let Some((tor, torrc)) = self.new.torrc_for(&dir)?.filter(|_| !services.is_empty()) {
            let named = services_of(&tor, &torrc)?;
            let held: Vec<_> = services.iter().map(String::as_str).collect();
            onion::require_same_addresses(&named, &held)?;
            onion::require_private(&named, &private).map_err(|it| Refused(it.to_string()))?;
        }
        let folder = Folder::prepare(&dir, &self.new)?;
        let setup = folder.ask(Order::Offer)?.setup;
        let trust = TrustArgs {
            policy: Some(folder.path(POLICY)),
            root: Some(setup.root),
            collateral: None,
        };
        let parcel = folder.path(layout::PARCEL_IN);
        seal(&contents, &folder.path(layout::OFFER_OUT), &trust, Some(setup.role), &parcel)?;
        let status = handover::take(&folder, &parcel)?;
        folder.add_private_services(private)?;
        report::print(&folder, status, self.json)
    }

    fn read_keys(&self) -> Result<Files> {
        let mut found = Files::new();
        for folder in &self.from {
            let more = if folder.join(keys::ONION_SECRET_KEY).exists() {
                read_onion_service(folder)?
            } else {
                read_relay(folder, self.master_key.as_deref())?
            };
            if let Some(name) = more.keys().find(|name| found.contains_key(*name)) {
                bail!(
                    "two --from folders hold {name}; a node has one relay, and services need different folder names"
                );
            }
            found.extend(more);
        }
        for file in &self.family_key {
            found.extend([read_family_key(file)?]);
        }
        Ok(found)
    }

    fn passphrase(&self) -> Result<Secret> {
        let Some(file) = &self.passphrase_file else {
            let typed = rpassword::prompt_password("Passphrase of the master key: ");
            let typed = typed.context("cannot ask for the passphrase; use --passphrase-file")?;
            return Ok(typed.into_bytes().into());
        };
        let text = Secret::from(files::read("passphrase", file, MAX_KEY_LEN)?);
        let line = text.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
        Ok(line.to_vec().into())
    }
}

/// The onion services among `keys`, and those of them that are private.
fn services_in(keys: &Files) -> (Vec<String>, Private) {
    let having = |file| {
        let files = keys.keys().filter_map(|name| keys::onion_file(name));
        files.filter(move |it| it.1 == file).map(|it| it.0.to_string())
    };
    let private = having(keys::ONION_IS_PRIVATE).map(|name| (name, Reason::HadClients));
    (having(keys::ONION_SECRET_KEY).collect(), private.collect())
}

/// tor writes this file for a server that is not listed in public. `folder` may be its `keys`.
fn was_bridge(folder: &Path) -> bool {
    let data = if folder.join("keys").is_dir() { folder.into() } else { folder.join("..") };
    data.join("hashed-fingerprint").exists()
}

/// Verifies the enclave behind the offer, and writes a parcel that only it can open.
fn seal(
    contents: &Contents,
    offer: &Path,
    trust: &TrustArgs,
    role: Option<Role>,
    out: &Path,
) -> Result<()> {
    let evidence =
        Evidence::from_document(&tunic_common::text::read("offer", offer, MAX_TEXT_LEN)?)?;
    let evidence = evidence.with_context(|| format!("{} is not an offer", offer.display()))?;
    let role = role.unwrap_or(evidence.dangerously_unverified_claims().role);
    let receiver = Receiver::verify(&evidence, role, &trust.verifier()?, tunic_common::now())
        .map_err(|error| Refused(format!("the enclave is refused, and gets no key: {error:#}")))?;
    files::write(out, receiver.seal(contents)?.to_bytes())
}

fn read_key(path: &Path, (start, len): (&[u8], Option<usize>)) -> Result<Secret> {
    let key = Secret::from(files::read("key", path, MAX_KEY_LEN)?);
    ensure!(
        key.starts_with(start) && len.is_none_or(|len| key.len() == len),
        "{} is damaged, or not that kind of key: tor's begins with \"{}\"",
        path.display(),
        String::from_utf8_lossy(start)
    );
    Ok(key)
}

fn read_family_key(path: &Path) -> Result<(String, Secret)> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(keys::FAMILY_KEY_SUFFIX).unwrap_or(&name);
    let stem: String =
        stem.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    Ok((format!("keys/{stem}{}", keys::FAMILY_KEY_SUFFIX), read_key(path, FAMILY_KEY)?))
}

fn read_onion_service(folder: &Path) -> Result<Files> {
    let name = tunic_torrc::onion_name(&std::path::absolute(folder)?.to_string_lossy());
    let name = name.with_context(|| format!("{} gives the service no name", folder.display()))?;
    let key = read_key(&folder.join(keys::ONION_SECRET_KEY), ED25519_KEY)?;
    let is_private = !Service::read(folder)?.clients.is_empty();
    let mark = is_private.then(|| (keys::ONION_IS_PRIVATE, Secret::default()));
    let files = [(keys::ONION_SECRET_KEY, key)].into_iter().chain(mark);
    Ok(files.map(|(file, bytes)| (format!("onion/{name}/{file}"), bytes)).collect())
}

fn read_relay(folder: &Path, master_key: Option<&Path>) -> Result<Files> {
    let folder = Some(folder.join("keys")).filter(|keys| keys.is_dir()).unwrap_or(folder.into());
    let path = |name: &str| folder.join(name.trim_start_matches("keys/"));
    let mut found = Files::new();
    let entries =
        fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()));
    for entry in entries? {
        let file = entry?.path();
        if file.to_string_lossy().ends_with(keys::FAMILY_KEY_SUFFIX) {
            found.extend([read_family_key(&file)?]);
        }
    }

    ensure!(
        path(keys::RSA_IDENTITY).exists(),
        "{} holds neither a relay's secret_id_key nor an onion service's {}",
        folder.display(),
        keys::ONION_SECRET_KEY
    );
    found.insert(keys::RSA_IDENTITY.into(), read_key(&path(keys::RSA_IDENTITY), RSA_KEY)?);
    if path(keys::NTOR_KEY).exists() {
        found.insert(keys::NTOR_KEY.into(), read_key(&path(keys::NTOR_KEY), NTOR_KEY)?);
    }

    let beside = [keys::MASTER_KEY, keys::ENCRYPTED_MASTER_KEY].map(path);
    let master = master_key.or(beside.iter().map(PathBuf::as_path).find(|file| file.exists()));
    let master = master.with_context(|| {
        format!("{} is missing; if it is kept offline, give --master-key", beside[0].display())
    })?;
    found.extend([match read_key(master, BOXED_KEY) {
        Ok(key) => (keys::ENCRYPTED_MASTER_KEY.into(), key),
        Err(_) => (keys::MASTER_KEY.into(), read_key(master, ED25519_KEY)?),
    }]);
    // With it, tor refuses a master key that belongs to another relay.
    if let Ok(public) = fs::read(path(keys::MASTER_PUBLIC_KEY)) {
        found.insert(keys::MASTER_PUBLIC_KEY.into(), public.into());
    }
    Ok(found)
}
