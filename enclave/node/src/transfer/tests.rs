//! Parcels that no honest `tunic` would make.

use tempfile::TempDir;
use tunic_attest::platform::Simulated;
use tunic_attest::*;
use tunic_protocol::mailbox::Setup;
use tunic_protocol::{PlatformKind, layout};
use tunic_signing::{Drafting, PolicyKey};
use tunic_simulation::Vendor;

use super::*;
use crate::passphrase::Lock;
use crate::passphrase::tests::{PASSPHRASE, keys, version_1};
use crate::{DataRules, Keys, Severity, inputs};

const NOW: u64 = 1_800_000_000;
const BUILD: Measurement = Measurement([7; 32]);

type Vault = crate::Vault<Stub>;

/// A program that never runs. It takes any import: as an addition if that has one key.
struct Stub;

#[derive(Default, Serialize, Deserialize)]
struct Handed {
    to: Option<Measurement>,
}

impl Program for Stub {
    const NAME: &str = Role::Relay.program();
    const DATA: DataRules = DataRules { lasting: &["lasting"], caches: &[], loss: "" };
    const ON_NEW_MICROCODE: &str = "";
    type Settings = ();
    type Valid = ();
    /// Whether the keys are retired.
    type Confined = bool;
    type Handed = Handed;

    fn log(&self, _: Severity, _: &str) {}
    fn read_settings(_: &Vault) -> Result<()> {
        unreachable!()
    }
    fn validate(&self, _: &Vault, _: &Policy, (): &(), _: u64) -> Result<()> {
        unreachable!()
    }
    fn apply(&mut self, _: &Vault, (): &()) -> Result<()> {
        unreachable!()
    }
    fn place_keys(&mut self, _: &Vault, _: &Files) -> Result<()> {
        unreachable!()
    }
    fn load_keys(&mut self, _: &Vault, _: Option<&Policy>, _: &[String], _: u64) -> Result<()> {
        unreachable!()
    }
    fn keys(&mut self, _: &Vault) -> Result<Keys<bool>> {
        unreachable!()
    }
    fn evidence(&self, _: &Vault, _: bool) -> Result<NodeEvidence> {
        unreachable!()
    }
    fn import(&self, _: &Vault, keys: Files, _: Secret) -> Result<Import> {
        Ok(match keys.len() {
            1 => Import::Addition(keys),
            _ => Import::Identity { keys, services: Vec::new() },
        })
    }
    fn retire_confined(is_retired: &mut bool, _: Handed) {
        *is_retired = true;
    }
    fn hand_confined(&self, _: &bool, build: Option<&Measurement>, _: &mut Files) -> Handed {
        Handed { to: build.copied() }
    }
}

fn issue(vault: &Vault, policy_version: u64, statement: Statement) -> Result<Evidence> {
    Ok(Evidence::issue(&*vault.platform, &claims(vault, policy_version, statement)?)?)
}

fn offer(vault: &Vault, policy_version: u64) -> Result<Evidence> {
    let mut policy = Policy::new(policy_version, NOW, NOW + 1000);
    policy.accept(Stub::NAME, BUILD);
    issue(vault, policy_version, super::offer(vault, Some(&policy))?)
}

fn vouch(giver: &Vault, mut parcel: Parcel) -> Result<Parcel> {
    let voucher = Statement::Voucher { parcel_digest: parcel.digest() };
    parcel.evidence = Some(issue(giver, 1, voucher)?);
    Ok(parcel)
}

fn give(vault: &Vault, offer: &Evidence, verifier: &Verifier, now: u64) -> Result<Parcel> {
    vouch(vault, super::give(vault, &Stub, offer, verifier, now)?)
}

fn take(taker: &mut Vault, parcel: &Parcel, verifier: &Verifier) -> Result<()> {
    super::take(taker, &Stub, parcel, Some(verifier), NOW).map(drop)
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
        policy.accept(Stub::NAME, BUILD);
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
            promoted: None,
            origin: born(1, 0, 5),
            identity: Identity::default(),
            policy: verifier.policy().as_bytes().to_vec().into(),
            keys: Files::new(),
            data: ["lasting", "planted"].map(|it| (it.into(), vec![1].into())).into(),
            passphrase: None,
            tunnel_key: None,
            handed: Handed::default(),
        };
        let receiver = Receiver::verify(&offer(taker, 1).unwrap(), Role::Relay, &verifier, NOW);
        receiver.unwrap().seal(&Contents::State(state)).unwrap()
    }

    /// Why `taker` does not import files of these names.
    #[track_caller]
    fn import_refusal(&self, taker: &mut Vault, names: &[&str]) -> String {
        let (offer, role) = (offer(taker, 1).unwrap(), taker.record().setup.role);
        let receiver = Receiver::verify(&offer, role, &self.verifier(1), NOW).unwrap();
        let keys = names.iter().map(|&name| (name.into(), Secret::default())).collect();
        let parcel = receiver.seal(&Contents::<()>::Import { keys, passphrase: None }).unwrap();
        take(taker, &parcel, &self.verifier(1)).unwrap_err().to_string()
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
    let error = take(taker, parcel, verifier).err().unwrap();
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
    assert!(take(&mut taker, &genuine, &verifier).is_ok());
}

#[test]
fn even_an_accepted_predecessor_plants_no_file_in_the_data_directory() {
    let world = World::new();
    let (giver, mut taker) = (world.giver(born(1, 0, 5)), world.vault("taker", world.cpu(1, 5)));
    let parcel = vouch(&giver, world.forge(&taker)).unwrap();
    take(&mut taker, &parcel, &world.verifier(1)).unwrap();
    assert_eq!(taker.data.lasting().unwrap().keys().collect::<Vec<_>>(), ["lasting"]);
}

#[test]
fn a_model_that_the_givers_host_has_made_up_does_not_hide_old_microcode() {
    let (world, named) = (World::new(), Vendor::fmspc(2));
    let (mut giver, verifier) = (world.giver(born(1, 2, 3)), world.verifier(1));
    giver.update(|record| (record.model, record.promoted) = (named, Some(NOW))).unwrap();
    let mut taker = world.vault("taker", world.cpu(1, 6));
    let parcel = give(&giver, &offer(&taker, 1).unwrap(), &verifier, NOW).unwrap();
    take(&mut taker, &parcel, &verifier).unwrap();
    let Some(Origin::Born { cpu_svn, .. }) = &taker.record().origin else { panic!("not born") };
    assert_eq!(cpu_svn[&Vendor::fmspc(0)], Vendor::cpu_svn(3));
    assert_eq!(taker.record().promoted, Some(NOW));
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
    take(&mut taker, &parcel, &verifier).unwrap();
    let mut origin = born(1, 0, 5);
    origin.was_on(Vendor::fmspc(1), Vendor::cpu_svn(6));
    assert_eq!(claim(&mut taker, &verifier), Tunnel { origin, ..before });
}

/// An operator who signs their own policy can list any build, and have it claim anything.
#[test]
fn a_listed_build_passes_for_no_other_with_anothers_proof_or_with_its_own() {
    const EVIL: Measurement = Measurement([6; 32]);
    let world = World::new();
    let cpu = world.vendor.new_cpu(0, 5);
    let on_cpu = |name, build| world.vault(name, Simulated::new(cpu.clone(), build));
    let (mut giver, honest, evil) = (on_cpu("a", BUILD), on_cpu("b", BUILD), on_cpu("c", EVIL));
    giver.update(|record| record.origin = Some(Origin::Imported)).unwrap();

    let mut policy = world.verifier(1).policy().policy().clone();
    policy.accept(Stub::NAME, EVIL);
    let signed = world.key.sign_alone(&policy).unwrap();
    let verifier = Verifier::new(signed, world.vendor.collateral(NOW));
    let build_of = |taker: &Vault, prover: &Vault| {
        let offers = [taker, prover].map(|it| super::offer(it, Some(&policy)).unwrap());
        let [Statement::Offer(own), Statement::Offer(proven)] = offers else { unreachable!() };
        let offer = Statement::Offer(Offer { local_proof: proven.local_proof, ..own });
        let parcel = give(&giver, &issue(taker, 1, offer).unwrap(), &verifier, NOW).unwrap();
        let opened = parcel.open::<State<Handed>>(&taker.record().receive_seed);
        let Ok(Contents::State(state)) = opened else { unreachable!() };
        state.handed.to
    };
    assert_eq!(build_of(&honest, &honest), Some(BUILD));
    assert_eq!(build_of(&evil, &evil), Some(EVIL));
    assert_eq!(build_of(&evil, &honest), None);
}

#[test]
fn new_microcode_and_a_handover_each_retire_the_short_term_keys() {
    let world = World::new();
    let mut cpu = world.vendor.new_cpu(0, 4);
    assert!(!world.vault("node", Simulated::new(cpu.clone(), BUILD)).record().confined);
    world.vendor.set_tcb_level(&mut cpu, 9);
    assert!(world.vault("node", Simulated::new(cpu, BUILD)).record().confined);

    let (giver, mut taker) = (world.giver(born(1, 0, 5)), world.vault("taker", world.cpu(1, 5)));
    let parcel = give(&giver, &offer(&taker, 1).unwrap(), &world.verifier(1), NOW).unwrap();
    take(&mut taker, &parcel, &world.verifier(1)).unwrap();
    assert!(taker.record().confined);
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
    assert!(take(&mut taker, &parcel, &verifier).is_ok());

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
fn an_import_replaces_no_identity_and_joins_no_locked_keys() {
    let world = World::new();
    let mut taker = world.giver(born(1, 0, 5));
    assert!(world.import_refusal(&mut taker, &["a", "b"]).contains("has an identity already"));
    taker.commit(taker.record().clone(), [("locked".into(), Secret::default())].into()).unwrap();
    assert!(world.import_refusal(&mut taker, &["a"]).contains("under a passphrase"));
}

#[test]
fn a_key_file_that_reads_well_must_still_be_the_one_in_the_record() {
    let world = World::new();
    let cpu = world.vendor.new_cpu(0, 5);
    let mut vault = world.vault("node", Simulated::new(cpu.clone(), BUILD));
    let key = Files::from([("keys/key".into(), b"newer".to_vec().into())]);
    vault.commit(vault.record().clone(), key).unwrap();
    let folder = vault.folder.join(layout::SEALED).join(&vault.record().key_folder);
    files::write(&folder.join("keys/key"), b"older").unwrap();
    let error = world.open("node", Role::Relay, Simulated::new(cpu, BUILD)).err().unwrap();
    assert!(error.to_string().contains("keys/key is damaged"), "{error}");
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
        let taken = take(&mut standby, &parcel, &verifier);
        (taken.is_ok(), standby.is_locked())
    };
    let mut unlocked = world.vault("unlocked", world.cpu(0, 5));
    unlocked.update(|record| record.origin = Some(born(1, 0, 5))).unwrap();
    giver.set_lock(Lock::new(PASSPHRASE).unwrap()).unwrap();
    assert_eq!(copy(&giver), (true, true));
    assert_eq!(copy(&unlocked), (false, true));
}

#[test]
fn keys_that_the_first_release_locked_are_locked_anew_whole_or_not_at_all() {
    let world = World::new();
    let cpu = world.vendor.new_cpu(0, 5);
    let start = || world.vault("node", Simulated::new(cpu.clone(), BUILD));
    let mut vault = start();
    vault.commit(vault.record().clone(), version_1()).unwrap();
    assert!(!vault.unlock(b"correct hors").unwrap());

    // As at a power cut: the new keys are written, and the record that would name them is not.
    let [sealed, blocked] = [layout::SEALED, "seal/record.tmp"].map(|it| vault.folder.join(it));
    files::make_folder(&blocked).unwrap();
    assert!(vault.unlock(PASSPHRASE).is_err());
    assert_eq!(files::list(&sealed).unwrap().len(), 2);
    files::remove(&blocked);

    let mut vault = start();
    assert!(vault.keys() == &version_1());
    assert!(vault.unlock(PASSPHRASE).unwrap() && vault.keys() == &keys());
    assert_eq!(files::list(&sealed).unwrap().len(), 1);

    let mut vault = start();
    assert!(vault.keys()["locked"].starts_with(b"TUNICLCK\x02"));
    assert!(vault.unlock(PASSPHRASE).unwrap() && vault.keys() == &keys());
}

#[test]
fn the_first_release_gets_only_keys_that_it_can_open() {
    let world = World::new();
    let (mut giver, taker) = (world.giver(born(1, 0, 5)), world.vault("taker", world.cpu(0, 5)));
    let Ok(Statement::Offer(own)) = super::offer(&taker, None) else { unreachable!() };
    let offer = issue(&taker, 1, Statement::Offer(Offer { local_proof: None, ..own })).unwrap();
    let given = |giver: &Vault| give(giver, &offer, &world.verifier(1), NOW).map(drop);
    given(&giver).unwrap();
    giver.commit(giver.record().clone(), version_1()).unwrap();
    given(&giver).unwrap();
    assert!(giver.unlock(PASSPHRASE).unwrap());
    assert!(given(&giver).unwrap_err().to_string().contains("release 0.1.0, which cannot open"));
}
