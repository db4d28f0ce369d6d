//! The simulated platform's likeness to hardware.

use std::path::Path;

use tunic_attest::platform::{Hardware, Simulated};
use tunic_attest::*;
use tunic_simulation::Vendor;

use crate::world::*;

#[test]
fn hardware_never_opens_outside_an_enclave() {
    assert!(!Path::new("/dev/attestation").exists());
    struct Unasked;
    impl platform::QuotingEnclave for Unasked {
        fn target_info(&self) -> Result<Vec<u8>, PlatformError> {
            unreachable!()
        }
        fn quote(&self, _: Vec<u8>) -> Result<Vec<u8>, PlatformError> {
            unreachable!()
        }
    }
    assert!(matches!(Hardware::open(Box::new(Unasked)), Err(PlatformError::NoSgx)));
}

#[test]
fn seal_keys_follow_each_input_and_no_higher_version_is_served() {
    let mut world = World::new();
    let platform = world.platform();
    let now = platform.report().unwrap().versions;
    let key = platform.seal_key(&now, &[0; 32]).unwrap();
    let older = SecurityVersions { cpu_svn: Vendor::cpu_svn(1), ..now };
    assert_ne!(key, platform.seal_key(&older, &[0; 32]).unwrap());
    assert_ne!(key, platform.seal_key(&now, &[1; 32]).unwrap());
    world.build.0[0] ^= 1;
    assert_ne!(key, world.platform().seal_key(&now, &[0; 32]).unwrap());
    for higher in
        [SecurityVersions { isv_svn: 1, ..now }, SecurityVersions { config_svn: 1, ..now }]
    {
        assert!(matches!(platform.seal_key(&higher, &[0; 32]), Err(PlatformError::VersionTooHigh)));
    }
}

#[test]
fn birth_records_the_model_and_the_security_version() {
    let platform = Simulated::new(Vendor::generate(NOW).new_cpu(3, 9), BUILD);
    let expected = Origin::Born {
        policy_version: 2,
        cpu_svn: [(Vendor::fmspc(3), Vendor::cpu_svn(9))].into(),
    };
    assert_eq!(
        platform::birth(&platform, platform::own_model(&platform).unwrap(), 2).unwrap(),
        expected
    );
}

#[test]
fn vendor_and_cpu_survive_their_files() {
    let mut world = World::new();
    let json = serde_json::to_string(&world.vendor).unwrap();
    world.vendor = serde_json::from_str(&json).unwrap();
    world.cpu = serde_json::from_str(&serde_json::to_string(&world.cpu).unwrap()).unwrap();
    assert!(world.verdict().is_ok());
    assert!(serde_json::from_str::<Vendor>(&json.replace(r#""key":"30"#, r#""key":"31"#)).is_err());
}
