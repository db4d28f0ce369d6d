use tunic_attest::platform::Simulated;
use tunic_attest::*;
use tunic_simulation::Vendor;

use crate::world::*;

const SUCCESSOR: Measurement = Measurement([8; 32]);
const KEY: X25519Key = X25519Key([5; 32]);

fn proof_on(cpu: &SimulatedCpu, target: Measurement) -> LocalProof {
    LocalProof::new(&Simulated::new(cpu.clone(), SUCCESSOR), Role::Relay, &KEY, [target]).unwrap()
}

#[test]
fn a_proof_holds_for_its_key_role_and_targets_only() {
    let world = World::new();
    let holder =
        |proof: &LocalProof, role, key| proof.holder(&world.platform(), role, &key).unwrap();
    let proof = proof_on(&world.cpu, BUILD);
    assert_eq!(holder(&proof, Role::Relay, KEY), Some(SUCCESSOR));
    assert_eq!(holder(&proof, Role::Relay, X25519Key([6; 32])), None);
    assert_eq!(holder(&proof, Role::Authority, KEY), None);
    assert_eq!(holder(&proof_on(&world.cpu, Measurement([9; 32])), Role::Relay, KEY), None);

    let json = serde_json::to_string(&proof).unwrap();
    let renamed = json.replace(&SUCCESSOR.to_string(), &BUILD.to_string());
    assert_eq!(holder(&serde_json::from_str(&renamed).unwrap(), Role::Relay, KEY), None);
}

#[test]
fn a_proof_holds_on_one_cpu_as_it_runs_now_and_never_for_debugging() {
    let mut world = World::new();
    let changed = |change: &dyn Fn(&mut SimulatedCpu)| {
        let mut cpu = world.cpu.clone();
        change(&mut cpu);
        cpu
    };
    let debugging = changed(&|cpu| cpu.debug = true);
    for cpu in [
        world.vendor.new_cpu(0, Vendor::CURRENT_LEVEL),
        changed(&|cpu| world.vendor.set_tcb_level(cpu, Vendor::CURRENT_LEVEL - 1)),
        changed(&|cpu| cpu.extra_flags = 0x80),
        debugging.clone(),
    ] {
        let holder = proof_on(&cpu, BUILD).holder(&world.platform(), Role::Relay, &KEY);
        assert_eq!(holder.unwrap(), None);
    }
    world.cpu = debugging;
    let holder = proof_on(&world.cpu, BUILD).holder(&world.platform(), Role::Relay, &KEY);
    assert_eq!(holder.unwrap(), None);
}
