//! Parcels that no honest `tunic` would make.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;
use tunic_attest::platform::Simulated;
use tunic_attest::simulation::Vendor;
use tunic_attest::*;
use tunic_torrc::Entry;

use super::*;
use crate::mailbox::Setup;
use crate::platform::PlatformKind;
use crate::{Identity, PROGRAM, Severity, TorKeys, inputs};

const NOW: u64 = 1_800_000_000;
const BUILD: Measurement = Hex([7; 32]);

/// No parcel here gets as far as tor.
struct NoTor;

impl Tor for NoTor {
    fn log(&self, _: Severity, _: &str) {}
    fn lex(&self, _: &[u8]) -> Vec<Entry> {
        unreachable!()
    }
    fn configure(&self, _: &str) -> Result<(), String> {
        unreachable!()
    }
    fn keys(&self) -> TorKeys {
        unreachable!()
    }
    fn unlock_master_key(&self, _: &Path, _: &[u8], _: &Path) -> bool {
        unreachable!()
    }
}

/// A simulated CPU that says that it is real.
struct Pretender(Simulated);

impl Platform for Pretender {
    fn is_simulated(&self) -> bool {
        false
    }
    fn report(&self) -> Result<OwnReport, PlatformError> {
        self.0.report()
    }
    fn quote(&self, data: &[u8; 64]) -> Result<Vec<u8>, PlatformError> {
        self.0.quote(data)
    }
    fn seal_key(
        &self,
        versions: &SecurityVersions,
        key_id: &[u8; 32],
    ) -> Result<zeroize::Zeroizing<[u8; 16]>, PlatformError> {
        self.0.seal_key(versions, key_id)
    }
}

struct World {
    vendor: Vendor,
    key: PolicyKey,
    scratch: TempDir,
}

impl World {
    fn new() -> Self {
        let (vendor, key) = (Vendor::generate(NOW), PolicyKey::generate());
        Self { vendor, key, scratch: tempfile::tempdir().unwrap() }
    }

    fn verifier(&self, version: u64) -> Verifier {
        let mut policy = Policy::new(version, NOW, NOW + 1000);
        policy.accept(PROGRAM, BUILD);
        policy.set_simulated_root(self.vendor.root_der());
        Verifier::new(SignedPolicy::sign_first(&policy, &self.key), self.vendor.collateral(NOW))
    }

    fn cpu(&self, model: u8, level: u8) -> Simulated {
        Simulated::new(self.vendor.new_cpu(model, level), BUILD)
    }

    fn vault(&self, name: &str, platform: impl Platform + 'static) -> Vault {
        let folder = self.scratch.path().join(name);
        files::make_folder(&folder.join(layout::SEALED)).unwrap();
        let setup = Setup { root: self.verifier(1).policy().root(), role: Role::Relay };
        Vault::open(&folder, PlatformKind::Native, Box::new(platform), Some(setup)).unwrap().0
    }

    /// A node on model 0 that claims `origin`.
    fn giver(&self, origin: Origin) -> Vault {
        let mut giver = self.vault("giver", self.cpu(0, 5));
        giver
            .update(|record| (record.stage, record.origin) = (Stage::Active, Some(origin)))
            .unwrap();
        giver
    }

    /// A parcel from outside any enclave, which says that its keys were born in one.
    fn forge(&self, taker: &Vault) -> Parcel {
        let verifier = self.verifier(1);
        let state = State {
            origin: born(1, 0, 5),
            identity: Identity::default(),
            policy: verifier.policy().as_bytes().to_vec().into(),
            keys: Files::new(),
            data: Files::new(),
            passphrase: None,
            tunnel_key: None,
        };
        let receiver = Receiver::verify(&offer(taker, 1).unwrap(), Role::Relay, &verifier, NOW);
        receiver.unwrap().seal(&Contents::State(Box::new(state))).unwrap()
    }
}

fn born(policy_version: u64, model: u8, level: u8) -> Origin {
    Origin::Born {
        policy_version,
        cpu_svn: [(Vendor::fmspc(model), Vendor::cpu_svn(level))].into(),
    }
}

#[track_caller]
fn assert_refused(taker: &mut Vault, parcel: &Parcel, verifier: &Verifier, words: &str) {
    let error = take(taker, parcel, Some(verifier), Some(&NoTor), NOW).err().unwrap();
    assert!(format!("{error:#}").contains(words), "{error:#}");
    assert_eq!(taker.record().stage, Stage::Unborn);
}

#[test]
fn state_counts_only_with_evidence_for_that_very_parcel() {
    let world = World::new();
    let (giver, mut taker) = (world.giver(born(1, 0, 5)), world.vault("taker", world.cpu(1, 5)));
    let (verifier, mut forged) = (world.verifier(1), world.forge(&taker));
    assert_refused(&mut taker, &forged, &verifier, "no enclave vouches");

    let genuine = give(&giver, &offer(&taker, 1).unwrap(), &verifier, NOW).unwrap();
    forged.evidence = genuine.evidence.clone();
    assert_refused(&mut taker, &forged, &verifier, "for another parcel");
    assert!(take(&mut taker, &genuine, Some(&verifier), Some(&NoTor), NOW).is_ok());
}

#[test]
fn the_tunnel_key_travels_with_a_record_of_where_it_has_been() {
    let world = World::new();
    let (mut giver, verifier) = (world.giver(Origin::Imported), world.verifier(1));
    let mut taker = world.vault("taker", world.cpu(1, 6));
    let claim = |vault: &mut Vault, verifier: &Verifier| {
        let key = crate::tunnel::Key::of(vault, Some(verifier.policy().policy())).unwrap();
        key.claim(TunnelKey([1; 32]), [].into()).unwrap()
    };
    let before = claim(&mut giver, &world.verifier(9));
    assert_eq!(before.origin, born(9, 0, 5));

    let parcel = give(&giver, &offer(&taker, 1).unwrap(), &verifier, NOW).unwrap();
    take(&mut taker, &parcel, Some(&verifier), Some(&NoTor), NOW).unwrap();
    let mut origin = born(1, 0, 5);
    origin.was_on(Vendor::fmspc(1), Vendor::cpu_svn(6));
    assert_eq!(claim(&mut taker, &verifier), Tunnel { origin, ..before });
}

#[test]
fn a_handover_cannot_shed_a_policy() {
    let world = World::new();
    let (giver, mut taker) = (world.giver(born(1, 0, 5)), world.vault("taker", world.cpu(1, 5)));
    let parcel = give(&giver, &offer(&taker, 1).unwrap(), &world.verifier(2), NOW).unwrap();
    assert_refused(
        &mut taker,
        &parcel,
        &world.verifier(1),
        "the policy that its predecessor holds",
    );
}

#[test]
fn an_origin_is_no_better_than_what_both_sides_have_verified() {
    let world = World::new();
    let (giver, mut taker) = (world.giver(born(9, 0, 9)), world.vault("taker", world.cpu(1, 6)));
    let verifier = world.verifier(2);
    let parcel = give(&giver, &offer(&taker, 2).unwrap(), &verifier, NOW).unwrap();
    assert!(take(&mut taker, &parcel, Some(&verifier), Some(&NoTor), NOW).is_ok());

    let mut expected = born(2, 0, 5);
    expected.was_on(Vendor::fmspc(1), Vendor::cpu_svn(6));
    assert_eq!(taker.record().origin, Some(expected));
}

#[test]
fn a_record_sealed_under_old_microcode_cannot_claim_a_birth_under_new() {
    let world = World::new();
    let mut cpu = world.vendor.new_cpu(0, 4);
    let mut vault = world.vault("node", Simulated::new(cpu.clone(), BUILD));
    vault.update(|record| record.origin = Some(born(1, 0, 9))).unwrap();

    world.vendor.set_tcb_level(&mut cpu, 9);
    let raised = world.vault("node", Simulated::new(cpu, BUILD));
    assert_eq!(raised.record().origin, Some(born(1, 0, 4)));
    assert!(raised.record().data_key != vault.record().data_key);
}

#[test]
fn an_import_brings_identity_keys_and_nothing_else() {
    let world = World::new();
    let (mut taker, verifier) = (world.vault("taker", world.cpu(0, 5)), world.verifier(1));
    let receiver =
        Receiver::verify(&offer(&taker, 1).unwrap(), Role::Relay, &verifier, NOW).unwrap();
    for names in [
        &[keys::RSA_IDENTITY][..],
        &[keys::RSA_IDENTITY, keys::MASTER_KEY, "keys/ed25519_signing_secret_key"],
        &["keys/../../output/x.secret_family_key"],
    ] {
        let keys = names.iter().map(|&name| (name.into(), Secret::default())).collect();
        let parcel = receiver.seal(&Contents::Import { keys, passphrase: None }).unwrap();
        assert_refused(&mut taker, &parcel, &verifier, "do not make an identity");
    }
}

#[test]
fn hardware_refuses_a_policy_with_a_simulated_root() {
    let world = World::new();
    let vault = world.vault("node", Pretender(world.cpu(0, 5)));
    files::write(&vault.folder.join(layout::POLICY), world.verifier(1).policy().as_bytes())
        .unwrap();
    let error = inputs::new_policy(&vault, None, NOW).unwrap_err();
    assert!(format!("{error:#}").contains("this enclave is real"), "{error:#}");
}

#[test]
fn hardware_refuses_a_policy_with_the_simulated_firmware() {
    let world = World::new();
    let vault = world.vault("node", Pretender(world.cpu(0, 5)));
    let offer = |firmware| {
        let (firmware, tpm_keys) = (vec![firmware], vec![Hex([2; 32])]);
        let trusted_path =
            Some(policy::TrustedPath { firmware, tpm_keys, owners: vec![], clock: None });
        let policy = Policy { trusted_path, ..Policy::new(1, NOW, NOW + 1000) };
        let signed = SignedPolicy::sign_first(&policy, &world.key);
        files::write(&vault.folder.join(layout::POLICY), signed.as_bytes()).unwrap();
        inputs::new_policy(&vault, None, NOW)
    };
    assert!(offer(Hex([1; 32])).is_ok());
    let error = offer(policy::TrustedPath::simulated_firmware()).unwrap_err();
    assert!(format!("{error:#}").contains("the simulated firmware"), "{error:#}");
}

#[test]
fn no_parcel_takes_a_lock_off_a_standby() {
    let world = World::new();
    let (mut giver, verifier) = (world.giver(born(1, 0, 5)), world.verifier(1));
    let mut standby = world.vault("standby", world.cpu(0, 5));
    let mut copy = |giver: &Vault| {
        let parcel = give(giver, &offer(&standby, 1).unwrap(), &verifier, NOW).unwrap();
        let taken = take(&mut standby, &parcel, Some(&verifier), Some(&NoTor), NOW).map(drop);
        (taken.is_ok(), standby.is_locked())
    };
    let mut unlocked = world.vault("unlocked", world.cpu(0, 5));
    unlocked.update(|record| record.origin = Some(born(1, 0, 5))).unwrap();
    giver.set_lock(crate::lock::Lock::new(b"correct horse").unwrap()).unwrap();
    assert_eq!(copy(&giver), (true, true));
    assert_eq!(copy(&unlocked), (false, true));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn random_bytes_never_open(tail in prop::collection::vec(any::<u8>(), 0..200)) {
        let parsed = Parcel::parse(&[&b"TUNICPCL\x01\0\0"[..], &tail].concat());
        prop_assert!(parsed.and_then(|parcel| parcel.open(&[1; 32])).is_err());
    }
}
