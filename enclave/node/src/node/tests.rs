//! Orders and inputs that `tunic` would not pass on, but that a host can write itself.

use std::sync::Mutex;

use tempfile::TempDir;
use tunic_attest::{Ed25519Key, Hex, Policy, RelayKeys, Role, TunnelKey, X25519Key};
use tunic_signing::{Drafting, PolicyKey};
use tunic_simulation::Vendor;
use tunic_torrc::Entry;

use super::*;
use crate::mailbox::Setup;
use crate::{Tor, TorKeys};

const NOW: u64 = 1_800_000_000;

/// It takes any configuration, and has the keys that the test gives it.
struct AnyTor(Arc<Mutex<TorKeys>>);

impl Tor for AnyTor {
    fn log(&self, _: Severity, _: &str) {}
    fn lex(&self, _: &[u8]) -> Vec<Entry> {
        Vec::new()
    }
    fn validate(&self, _: &str) -> Result<(), String> {
        Ok(())
    }
    fn configure(&self, _: &str) -> Result<(), String> {
        Ok(())
    }
    fn keys(&self) -> TorKeys {
        *self.0.lock().unwrap()
    }
    fn rotate_onion_key(&self) -> bool {
        unreachable!()
    }
    fn serve_retired_keys(&self, _: &[[u8; 32]]) {}
    fn onion_key_grace_period(&self) -> u64 {
        0
    }
    fn unlock_master_key(&self, _: &Path, _: &[u8], _: &Path) -> bool {
        unreachable!()
    }
}

/// A folder with a CPU and a policy, and as yet no identity.
struct Host {
    folder: TempDir,
    setup: Option<Setup>,
    keys: Arc<Mutex<TorKeys>>,
}

impl Host {
    fn new(role: Role) -> Self {
        let policy = PolicyKey::generate().sign_alone(&Policy::new(1, NOW, NOW + 1000)).unwrap();
        let setup = Some(Setup { root: policy.root(), role });
        let host = Self { folder: tempfile::tempdir().unwrap(), setup, keys: Arc::default() };
        files::make_folder(&host.folder.path().join(layout::SEALED)).unwrap();
        let cpu = Vendor::generate(NOW).new_cpu(0, Vendor::CURRENT_LEVEL);
        host.write(layout::SIMULATED_CPU, &serde_json::to_vec(&cpu).unwrap());
        host.write(layout::POLICY, policy.as_bytes());
        host
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        files::write(&self.folder.path().join(name), bytes).unwrap();
    }

    /// Starts an enclave with `order`, and returns the error in its response.
    fn start(&self, order: Order) -> Option<String> {
        let request = Request { id: "1".into(), setup: self.setup, order, trust_only: false };
        self.write(layout::REQUEST, &serde_json::to_vec(&request).unwrap());
        let (folder, tor) = (self.folder.path(), Box::new(AnyTor(self.keys.clone())));
        let (node, next) = Node::open(folder, PlatformKind::Native, Program::Tor(tor), NOW);
        if next == Next::Continue {
            node.unwrap().started(NOW);
        }
        let response = std::fs::read(folder.join(layout::RESPONSE)).unwrap();
        serde_json::from_slice::<Response>(&response).unwrap().error
    }

    #[track_caller]
    fn assert_refuses(&self, order: Order, words: &str) {
        let error = self.start(order).expect("it was obeyed");
        assert!(error.contains(words), "{error}");
    }
}

fn init(onion_services: &[&str]) -> Order {
    let onion_services = onion_services.iter().map(ToString::to_string).collect();
    Order::Init { onion_services, passphrase: false }
}

#[test]
fn a_node_without_an_identity_obeys_no_order_that_needs_one() {
    let host = Host::new(Role::Relay);
    host.assert_refuses(Order::Run, "no identity yet");
    host.assert_refuses(Order::Promote, "taken over no identity");
    host.assert_refuses(Order::Retire, "no identity to retire");
    let tunnel = Order::Tunnel { gateway: TunnelKey([1; 32]), addresses: [].into() };
    host.assert_refuses(tunnel, "no identity yet");
}

#[test]
fn tor_neither_makes_nor_opens_a_node_in_the_web_role() {
    let mut host = Host::new(Role::Web);
    let (folder, kind) = (host.folder.path().to_owned(), PlatformKind::Native);
    host.assert_refuses(init(&[]), "the web role needs the web image");
    assert!(!folder.join(layout::RECORD).exists());

    // Whoever has broken an older microcode can seal any record to tor's build.
    let platform = kind.open(&folder, crate::PROGRAM).unwrap();
    Vault::open(&folder, kind, platform, host.setup.take()).unwrap();
    host.assert_refuses(init(&[]), "the web role needs the web image");
}

#[test]
fn an_order_that_would_do_nothing_is_refused() {
    let host = Host::new(Role::Onion);
    assert_eq!(host.start(init(&[])), None);
    host.assert_refuses(Order::Reload, "not running");
    assert_eq!(host.start(Order::Retire), None);
    assert_eq!(host.start(init(&[])), None);
    host.assert_refuses(init(&["shop"]), "promote the node before");
    let locked = Order::Init { onion_services: Vec::new(), passphrase: true };
    host.assert_refuses(locked, "promote the node before");
}

#[test]
fn a_node_does_not_run_without_a_policy() {
    let host = Host::new(Role::Relay);
    files::remove(&host.folder.path().join(layout::POLICY));
    assert_eq!(host.start(init(&[])), None);
    host.assert_refuses(Order::Run, "has no policy");
}

#[test]
fn a_node_does_not_run_on_a_torrc_with_a_nul_byte() {
    let host = Host::new(Role::Relay);
    assert_eq!(host.start(init(&[])), None);
    assert_eq!(host.start(Order::Run), None);
    host.write(layout::TORRC, b"ORPort 1\n\0ExitRelay 0\n");
    host.assert_refuses(Order::Run, "NUL byte");
}

#[test]
fn onion_services_need_the_onion_role_and_plain_names() {
    Host::new(Role::Relay).assert_refuses(init(&["shop"]), "only a node in the onion role");
    let host = Host::new(Role::Onion);
    for name in ["../../output", "shop\nControlPort 1"] {
        host.assert_refuses(init(&[name]), "not a name for an onion service");
    }
    assert_eq!(host.start(init(&["shop"])), None);
}

#[test]
fn other_keys_never_take_the_place_of_the_sealed_identity() {
    let host = Host::new(Role::Relay);
    let key = Ed25519Key([2; 32]);
    let keys = RelayKeys {
        rsa_identity: Hex([1; 20]),
        ed25519_identity: key,
        signing_key: key,
        ntor_key: X25519Key([2; 32]),
    };
    let load = |keys| host.keys.lock().unwrap().relay = Some(keys);
    load(keys);
    assert_eq!(host.start(init(&[])), None);
    load(RelayKeys { ed25519_identity: Ed25519Key([3; 32]), ..keys });
    for order in [init(&[]), Order::Run] {
        host.assert_refuses(order, "not the identity in the sealed record");
    }
    load(RelayKeys { signing_key: Ed25519Key([3; 32]), ..keys });
    assert_eq!(host.start(Order::Run), None);
}

/// A predecessor's build may be anyone's, and old microcode may have forged the record.
#[test]
fn no_short_term_key_among_the_lasting_ones_reaches_tor() {
    let host = Host::new(Role::Relay);
    assert_eq!(host.start(init(&[])), None);
    let folder = host.folder.path();
    let platform = PlatformKind::Native.open(folder, crate::PROGRAM).unwrap();
    let (mut vault, _) = Vault::open(folder, PlatformKind::Native, platform, None).unwrap();
    vault.commit(vault.record().clone(), crate::confined::tests::made(9)).unwrap();

    assert_eq!(host.start(init(&[])), None);
    assert!(files::list(&folder.join(layout::WORK)).unwrap().is_empty());
    let (vault, _) = Vault::open(folder, vault.kind, vault.platform, None).unwrap();
    assert!(vault.keys().is_empty() && vault.record().confined.files().is_empty());
    assert_eq!(crate::confined::tests::served(&vault.record().confined), [9]);
}
