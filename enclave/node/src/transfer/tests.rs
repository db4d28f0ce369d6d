//! Parcels that no honest `tunic` would make.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;
use tunic_attest::platform::Simulated;
use tunic_attest::*;
use tunic_signing::{Drafting, PolicyKey};
use tunic_simulation::Vendor;
use tunic_torrc::Entry;

use super::*;
use crate::confined::tests::{holding, label, made, served};
use crate::mailbox::Setup;
use crate::platform::PlatformKind;
use crate::{Identity, PROGRAM, RelayIdentity, Severity, TorKeys, inputs};

const NOW: u64 = 1_800_000_000;
const BUILD: Measurement = Measurement([7; 32]);

/// No parcel here gets as far as tor.
struct NoTor;

impl Tor for NoTor {
    fn log(&self, _: Severity, _: &str) {}
    fn lex(&self, _: &[u8]) -> Vec<Entry> {
        unreachable!()
    }
    fn validate(&self, _: &str) -> Result<(), String> {
        unreachable!()
    }
    fn configure(&self, _: &str) -> Result<(), String> {
        unreachable!()
    }
    fn keys(&self) -> TorKeys {
        unreachable!()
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

fn offer(vault: &Vault, policy_version: u64) -> Result<Evidence> {
    let mut policy = Policy::new(policy_version, NOW, NOW + 1000);
    policy.accept(PROGRAM, BUILD);
    Ok(Evidence::issue(&*vault.platform, &super::offer(vault, Some(&policy))?)?)
}

fn give(vault: &Vault, offer: &Evidence, verifier: &Verifier, now: u64) -> Result<Parcel> {
    let Given { mut parcel, claims, .. } = super::give(vault, offer, verifier, now)?;
    parcel.evidence = Some(Evidence::issue(&*vault.platform, &claims)?);
    Ok(parcel)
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
        Verifier::new(self.key.sign_alone(&policy).unwrap(), self.vendor.collateral(NOW))
    }

    fn cpu(&self, model: u8, level: u8) -> Simulated {
        Simulated::new(self.vendor.new_cpu(model, level), BUILD)
    }

    fn vault(&self, name: &str, platform: impl Platform + 'static) -> Vault {
        self.open(name, Role::Relay, platform).unwrap().0
    }

    fn open(
        &self,
        name: &str,
        role: Role,
        platform: impl Platform + 'static,
    ) -> Result<(Vault, Vec<String>)> {
        let folder = self.scratch.path().join(name);
        files::make_folder(&folder.join(layout::SEALED)).unwrap();
        let setup = Setup { root: self.verifier(1).policy().root(), role };
        Vault::open(&folder, PlatformKind::Native, std::sync::Arc::new(platform), Some(setup))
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
            data: ["sr-state", "approved-routers"].map(|it| (it.into(), vec![1].into())).into(),
            passphrase: None,
            tunnel_key: None,
            onion_keys: Vec::new(),
        };
        let receiver = Receiver::verify(&offer(taker, 1).unwrap(), Role::Relay, &verifier, NOW);
        receiver.unwrap().seal(&Contents::State(Box::new(state))).unwrap()
    }

    /// Why `taker` does not import files of these names.
    #[track_caller]
    fn import_refusal(&self, taker: &mut Vault, names: &[&str]) -> String {
        let (offer, role) = (offer(taker, 1).unwrap(), taker.record().setup.role);
        let receiver = Receiver::verify(&offer, role, &self.verifier(1), NOW).unwrap();
        let keys = names.iter().map(|&name| (name.into(), Secret::default())).collect();
        let parcel = receiver.seal(&Contents::Import { keys, passphrase: None }).unwrap();
        take(taker, &parcel, None, Some(&NoTor), NOW).err().expect("it was taken").to_string()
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
fn even_an_accepted_predecessor_plants_no_file_in_the_data_directory() {
    let world = World::new();
    let (giver, mut taker) = (world.giver(born(1, 0, 5)), world.vault("taker", world.cpu(1, 5)));
    let mut parcel = world.forge(&taker);
    let claims =
        claims_of(&giver, 1, Statement::Voucher { parcel_digest: parcel.digest() }).unwrap();
    parcel.evidence = Some(Evidence::issue(&*giver.platform, &claims).unwrap());
    take(&mut taker, &parcel, Some(&world.verifier(1)), Some(&NoTor), NOW).unwrap();
    assert_eq!(taker.lasting_data().unwrap().keys().collect::<Vec<_>>(), ["sr-state"]);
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

/// An operator who signs their own policy can list any build, and have it claim anything.
#[test]
fn a_listed_build_gets_no_onion_key_with_anothers_proof_or_with_its_own() {
    const EVIL: Measurement = Measurement([6; 32]);
    let world = World::new();
    let cpu = world.vendor.new_cpu(0, 5);
    let on_cpu = |name, build| world.vault(name, Simulated::new(cpu.clone(), build));
    let (mut giver, honest, evil) = (on_cpu("a", BUILD), on_cpu("b", BUILD), on_cpu("c", EVIL));
    let mut confined = holding(10, label(&[7], None));
    confined.retire_unlabelled(&made(9));
    giver.update(|it| (it.origin, it.confined) = (Some(Origin::Imported), confined)).unwrap();

    let mut policy = world.verifier(1).policy().policy().clone();
    policy.accept(PROGRAM, EVIL);
    let signed = world.key.sign_alone(&policy).unwrap();
    let verifier = Verifier::new(signed, world.vendor.collateral(NOW));
    let keys_for = |taker: &Vault, prover: &Vault| {
        let [mut claims, proven] =
            [taker, prover].map(|it| super::offer(it, Some(&policy)).unwrap());
        let (Statement::Offer(own), Statement::Offer(proven)) =
            (&mut claims.statement, proven.statement)
        else {
            unreachable!()
        };
        own.local_proof = proven.local_proof;
        let offer = Evidence::issue(&*taker.platform, &claims).unwrap();
        let parcel = give(&giver, &offer, &verifier, NOW).unwrap();
        let Ok(Contents::State(state)) = parcel.open(&taker.record().receive_seed) else {
            unreachable!()
        };
        let files = state.onion_keys.iter().map(|key| &key.file).chain(state.keys.values());
        files.map(|file| file[0]).collect::<Vec<_>>()
    };
    assert_eq!(keys_for(&honest, &honest), [9, 10, 9]);
    assert_eq!(keys_for(&evil, &evil), [9, 9]);
    assert_eq!(keys_for(&evil, &honest), [9, 9]);
}

#[test]
fn new_microcode_retires_the_short_term_keys_with_their_label() {
    let world = World::new();
    let mut cpu = world.vendor.new_cpu(0, 4);
    let mut vault = world.vault("node", Simulated::new(cpu.clone(), BUILD));
    vault.update(|record| record.confined = holding(10, label(&[7], None))).unwrap();
    world.vendor.set_tcb_level(&mut cpu, 9);
    let confined = world.vault("node", Simulated::new(cpu, BUILD)).record().confined.clone();
    assert!(confined.label().is_none() && confined.files().is_empty());
    assert_eq!(served(&confined), [10]);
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
fn an_onion_service_imports_only_its_secret_keys_and_an_authority_or_a_client_none() {
    let world = World::new();
    let onion_key = "onion/shop/hs_ed25519_secret_key";
    for (role, names) in [
        (Role::Onion, [onion_key, "onion/shop/hostname"]),
        (Role::Onion, [onion_key, keys::MASTER_KEY]),
        (Role::Authority, [keys::RSA_IDENTITY, keys::MASTER_KEY]),
        (Role::Client, [keys::RSA_IDENTITY, keys::MASTER_KEY]),
    ] {
        let name = names[1].replace('/', &role.to_string());
        let (mut taker, _) = world.open(&name, role, world.cpu(0, 5)).unwrap();
        let said = world.import_refusal(&mut taker, &names);
        assert!(said.contains(&format!("do not make an identity for the {role} role")), "{said}");
    }
}

#[test]
fn a_family_key_needs_a_relay_whose_keys_are_open() {
    let world = World::new();
    let (mut taker, names) = (world.vault("taker", world.cpu(0, 5)), ["keys/a.secret_family_key"]);
    assert!(world.import_refusal(&mut taker, &names).contains("needs a relay with an identity"));

    let mut record = taker.record().clone();
    record.identity.relay =
        Some(RelayIdentity { fingerprint: Hex([1; 20]), ed25519: Ed25519Key([2; 32]) });
    taker.commit(record, [("locked".into(), Secret::default())].into()).unwrap();
    assert!(world.import_refusal(&mut taker, &names).contains("under a passphrase"));
}

#[test]
fn a_parcel_of_another_kind_or_format_is_not_read() {
    let world = World::new();
    let bytes = world.forge(&world.vault("taker", world.cpu(0, 5))).to_bytes();
    assert!(Parcel::parse(&bytes).is_ok());
    for (at, words) in [(0, "not a parcel"), (8, "unknown format")] {
        let mut other = bytes.clone();
        other[at] ^= 3;
        assert!(Parcel::parse(&other).err().unwrap().to_string().contains(words));
    }
}

#[test]
fn a_key_file_that_reads_well_must_still_be_the_one_in_the_record() {
    let world = World::new();
    let cpu = world.vendor.new_cpu(0, 5);
    let mut vault = world.vault("node", Simulated::new(cpu.clone(), BUILD));
    let key = Files::from([(keys::NTOR_KEY.into(), b"newer".to_vec().into())]);
    vault.commit(vault.record().clone(), key).unwrap();
    let folder = vault.folder.join(layout::SEALED).join(&vault.record().key_folder);
    files::write(&folder.join(keys::NTOR_KEY), b"older").unwrap();
    let error = world.open("node", Role::Relay, Simulated::new(cpu, BUILD)).err().unwrap();
    assert!(error.to_string().contains("secret_onion_key_ntor is damaged"), "{error}");
}

#[test]
fn hardware_refuses_a_policy_with_a_simulated_root() {
    let world = World::new();
    let mut vault = world.vault("node", world.cpu(0, 5));
    vault.kind = PlatformKind::Sgx;
    files::write(&vault.folder.join(layout::POLICY), world.verifier(1).policy().as_bytes())
        .unwrap();
    let error = inputs::new_policy(&vault, None, NOW).unwrap_err();
    assert!(format!("{error:#}").contains("this enclave is real"), "{error:#}");
}

#[test]
fn hardware_refuses_a_policy_with_the_simulated_firmware() {
    let world = World::new();
    let mut vault = world.vault("node", world.cpu(0, 5));
    vault.kind = PlatformKind::Sgx;
    let offer = |firmware| {
        let (firmware, tpm_keys) = (vec![firmware], vec![Hex([2; 32])]);
        let trusted_path =
            Some(policy::TrustedPath { firmware, tpm_keys, owners: vec![], clock: None });
        let policy = Policy { trusted_path, ..Policy::new(1, NOW, NOW + 1000) };
        let signed = world.key.sign_alone(&policy).unwrap();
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
