use tunic_attest::pairing::{Greeting, answer, call};
use tunic_attest::platform::Simulated;
use tunic_attest::*;
use tunic_simulation::Vendor;

use crate::world::*;

const STACK: Measurement = Measurement([8; 32]);

type Key = Option<[u8; 16]>;

/// The keys of a caller that names [`STACK`], and of `answerer`.
fn pair(caller: &Simulated, answerer: &Simulated) -> [Key; 2] {
    let mut theirs = None;
    let ours = call(caller, &STACK, |greeting| theirs = answer(answerer, greeting).unwrap());
    [ours.unwrap(), theirs].map(|key| key.map(|key| *key))
}

#[test]
fn two_enclaves_agree_on_a_new_key_each_time() {
    let world = World::new();
    let stack = Simulated::new(world.cpu.clone(), STACK);
    let ([ours, theirs], [next, _]) =
        (pair(&world.platform(), &stack), pair(&world.platform(), &stack));
    assert!(ours.is_some() && ours == theirs);
    assert!(next.is_some() && next != ours);
}

#[test]
fn another_build_cannot_stand_in_for_the_named_one() {
    let world = World::new();
    let other = Simulated::new(world.cpu.clone(), Measurement([9; 32]));
    assert_eq!(pair(&world.platform(), &other), [None, None]);

    // Nor can one that skips its own check, and makes a flawless answer.
    let answer_anyway = |greeting: &mut Greeting| {
        let data = crypto::sha512(&[b"tunic pairing 1\0", &greeting[..32]]);
        let report = world.platform().report_for(&Measurement([9; 32]), &data).unwrap();
        greeting[32..].copy_from_slice(&report);
        assert!(answer(&other, greeting).unwrap().is_some());
    };
    assert!(call(&world.platform(), &STACK, answer_anyway).unwrap().is_none());
}

#[test]
fn both_run_on_one_cpu_as_it_is_now_and_neither_for_debugging() {
    let world = World::new();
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
        assert_eq!(pair(&world.platform(), &Simulated::new(cpu, STACK)), [None, None]);
    }
    let [caller, stack] = [BUILD, STACK].map(|build| Simulated::new(debugging.clone(), build));
    assert_eq!(pair(&caller, &stack), [None, None]);
}

#[test]
fn an_answer_that_is_old_altered_or_an_echo_is_refused() {
    let world = World::new();
    let (caller, stack) = (world.platform(), Simulated::new(world.cpu.clone(), STACK));
    let is_taken = |change: &mut dyn FnMut(&mut Greeting)| {
        let exchange = |greeting: &mut Greeting| {
            answer(&stack, greeting).unwrap().unwrap();
            change(greeting);
        };
        call(&caller, &STACK, exchange).unwrap().is_some()
    };
    let mut old = [0; _];
    assert!(is_taken(&mut |greeting| old = *greeting));
    assert!(!is_taken(&mut |greeting| *greeting = old));
    for at in [0, 31, 32, 200, 415, 416, 463] {
        assert!(!is_taken(&mut |greeting| greeting[at] ^= 1), "{at}");
    }
    assert!(call(&caller, &BUILD, |_| {}).unwrap().is_none());
}
