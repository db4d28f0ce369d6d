//! Who can open a sealed blob, and what the others are told.

use ring::digest::{SHA256, digest};
use tunic_attest::seal::{seal, unseal};
use tunic_attest::*;
use tunic_simulation::Vendor;

use crate::world::*;

const SECRET: &[u8] = b"the data key";

fn after(change: impl FnOnce(&mut World, &mut Vec<u8>)) -> Result<Unsealed, SealError> {
    let mut world = World::new();
    let mut blob = seal(&world.platform(), SECRET).unwrap();
    change(&mut world, &mut blob);
    unseal(&world.platform(), &blob)
}

/// Changes a byte and repairs the checksum, as a host can.
fn forge(blob: &mut Vec<u8>, at: usize, mask: u8) {
    blob[at] ^= mask;
    blob.truncate(blob.len() - 32);
    blob.extend(digest(&SHA256, blob).as_ref());
}

#[test]
fn the_same_enclave_opens_it() {
    let opened =
        after(|_, blob| assert!(!blob.windows(SECRET.len()).any(|w| w == SECRET))).unwrap();
    assert_eq!((&opened.plaintext[..], opened.raised_from.is_some()), (SECRET, false));
}

#[test]
fn a_raised_security_version_opens_it_and_says_so() {
    let opened = after(|w, _| w.vendor.set_tcb_level(&mut w.cpu, 6)).unwrap();
    assert_eq!((&opened.plaintext[..], opened.raised_from.is_some()), (SECRET, true));
}

#[test]
fn a_lowered_security_version_does_not() {
    let result = after(|w, _| w.vendor.set_tcb_level(&mut w.cpu, 4));
    assert!(matches!(result, Err(SealError::VersionLowered { .. })));
}

#[test]
fn another_cpu_or_a_debug_enclave_does_not() {
    let moved = after(|w, _| w.cpu = w.vendor.new_cpu(0, Vendor::CURRENT_LEVEL));
    assert!(matches!(moved, Err(SealError::OtherCpu)));
    assert!(matches!(after(|w, _| w.cpu.debug = true), Err(SealError::OtherCpu)));
}

#[test]
fn another_build_does_not_even_if_the_header_names_it() {
    let message = after(|w, _| w.build = Measurement([8; 32])).err().unwrap().to_string();
    assert!(message.contains(&"07".repeat(32)) && message.contains(&"08".repeat(32)), "{message}");
    let renamed = after(|w, blob| {
        w.build.0[0] ^= 1;
        forge(blob, 10, 1);
    });
    assert!(matches!(renamed, Err(SealError::OtherCpu)));
}

#[test]
fn a_newer_format_is_named() {
    assert!(matches!(after(|_, blob| forge(blob, 9, 3)), Err(SealError::NewerFormat(2))));
}

#[test]
fn another_kind_of_file_is_not_blamed_on_the_cpu() {
    assert!(matches!(after(|_, blob| forge(blob, 0, 1)), Err(SealError::Damaged)));
}

#[test]
fn every_flipped_byte_and_every_cut_is_damage_and_no_forgery_opens() {
    let platform = World::new().platform();
    let blob = seal(&platform, SECRET).unwrap();
    for at in 0..blob.len() {
        let mut changed = blob.clone();
        changed[at] ^= 1;
        assert!(matches!(unseal(&platform, &changed), Err(SealError::Damaged)));
        assert!(matches!(unseal(&platform, &blob[..at]), Err(SealError::Damaged)));
    }
    for at in 0..blob.len() - 32 {
        let mut forged = blob.clone();
        forge(&mut forged, at, 1);
        assert!(unseal(&platform, &forged).is_err(), "byte {at} is not authenticated");
    }
}
