//! Orders and inputs that `tunic` would not pass on, but that a host can write itself.

use std::path::Path;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;
use tunic_attest::platform::Simulated;
use tunic_attest::{Ed25519Key, Hex, RelayKeys, TunnelKey, X25519Key};
use tunic_node::{Next, Node};
use tunic_protocol::mailbox::{Order, Request, Response, Setup};
use tunic_protocol::{PlatformKind, layout};
use tunic_signing::{Drafting, PolicyKey};
use tunic_simulation::Vendor;
use tunic_torrc::keys::RSA_IDENTITY;
use tunic_torrc::{Entry, staged};

use super::confined::tests::{holding, label, made, served};
use super::*;

const NOW: u64 = 1_800_000_000;
const BUILD: Measurement = Measurement([7; 32]);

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
    fn trust(&self, _: &Arc<tunic_attest::Verifier>) {}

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
        host.write(layout::SIMULATED_MEASUREMENT, &serde_json::to_vec(&BUILD).unwrap());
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
        let (node, next) = Node::open(folder, PlatformKind::Native, TorProgram::new(tor), NOW);
        if next == Next::Continue {
            node.unwrap().started(NOW);
        }
        let response = std::fs::read(folder.join(layout::RESPONSE)).unwrap();
        serde_json::from_slice::<Response>(&response).unwrap().error
    }

    /// The state of a node that no enclave has opened.
    fn vault(&self) -> Vault {
        let cpu = Vendor::generate(NOW).new_cpu(0, Vendor::CURRENT_LEVEL);
        let platform = Arc::new(Simulated::new(cpu, BUILD));
        Vault::open(self.folder.path(), PlatformKind::Native, platform, self.setup).unwrap().0
    }

    #[track_caller]
    fn assert_refuses(&self, order: Order, words: &str) {
        let error = self.start(order).expect("it was obeyed");
        assert!(error.contains(words), "{error}");
    }
}

fn program() -> TorProgram {
    TorProgram::new(Box::new(AnyTor(Arc::default())))
}

/// Why a new node in `role` does not import files of these names.
#[track_caller]
fn import_refusal(role: Role, names: &[&str]) -> String {
    let host = Host::new(role);
    let keys = names.iter().map(|&name| (name.into(), Secret::default())).collect();
    let imported = program().import(&host.vault(), keys, Secret::default());
    imported.err().expect("it was taken").to_string()
}

fn init(services: &[&str]) -> Order {
    let services = services.iter().map(ToString::to_string).collect();
    Order::Init { services, passphrase: false }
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
    let folder = host.folder.path().to_owned();
    host.assert_refuses(init(&[]), "the web role needs the web image");
    assert!(!folder.join(layout::RECORD).exists());

    // Whoever has broken an older microcode can seal any record to tor's build.
    let cpu = serde_json::from_slice(&std::fs::read(folder.join(layout::SIMULATED_CPU)).unwrap());
    let platform = Arc::new(Simulated::new(cpu.unwrap(), BUILD));
    Vault::open(&folder, PlatformKind::Native, platform, host.setup.take()).unwrap();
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
    let locked = Order::Init { services: Vec::new(), passphrase: true };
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
    host.write(staged::TORRC, b"ORPort 1\n\0ExitRelay 0\n");
    host.assert_refuses(Order::Run, "NUL byte");
}

#[test]
fn services_need_the_onion_role_and_plain_names() {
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
    let (host, mut program) = (Host::new(Role::Relay), program());
    let vault = host.vault();
    program.place_keys(&vault, &made(9)).unwrap();
    program.load_keys(&vault, None, &[], NOW).unwrap();
    assert!(files::list(&vault.work_folder()).unwrap().is_empty());
    let Keys { lasting, confined, .. } = program.keys(&vault).unwrap();
    assert!(lasting.is_empty() && confined.files().is_empty());
    assert_eq!(served(&confined), [9]);
}

#[test]
fn a_successor_serves_the_onion_keys_that_its_build_may_hold_and_attests_none() {
    let mut own = holding(10, label(&[7], None));
    own.retire_unlabelled(&made(9));
    for (build, expected) in [(Some(7), &[11, 9, 10][..]), (Some(6), &[11, 9]), (None, &[11, 9])] {
        let (build, mut keys) = (build.map(|it| Measurement([it; 32])), Files::new());
        let handed = program().hand_confined(&own, build.as_ref(), &mut keys);
        assert_eq!(keys.values().map(|file| file[0]).collect::<Vec<_>>(), [9]);

        let mut successor = holding(11, label(&[7], None));
        TorProgram::retire_confined(&mut successor, handed);
        assert!(successor.label().is_none() && successor.files().is_empty());
        assert_eq!(served(&successor), expected);
    }
}

#[test]
fn an_import_brings_identity_keys_and_nothing_else() {
    let onion_key = "onion/shop/hs_ed25519_secret_key";
    for (role, names) in [
        (Role::Relay, &[RSA_IDENTITY][..]),
        (Role::Relay, &[RSA_IDENTITY, MASTER_KEY, "keys/ed25519_signing_secret_key"]),
        (Role::Relay, &["keys/../../output/x.secret_family_key"]),
        (Role::Onion, &[onion_key, "onion/shop/hostname"]),
        (Role::Onion, &[onion_key, MASTER_KEY]),
        (Role::Authority, &[RSA_IDENTITY, MASTER_KEY]),
        (Role::Client, &[RSA_IDENTITY, MASTER_KEY]),
    ] {
        let said = import_refusal(role, names);
        assert!(said.contains(&format!("do not make an identity for the {role} role")), "{said}");
    }
}

#[test]
fn a_family_key_needs_a_relay() {
    let said = import_refusal(Role::Relay, &["keys/a.secret_family_key"]);
    assert!(said.contains("needs a relay with an identity"), "{said}");
}

#[test]
fn a_hidden_node_is_not_listed() {
    let roles = [Role::Relay, Role::Authority, Role::Bridge, Role::Onion, Role::Client];
    assert_eq!(roles.map(TorProgram::is_listed), [true, true, false, false, false]);
}
