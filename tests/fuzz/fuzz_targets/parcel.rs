//! A parcel's file. What parses is written back byte for byte.
#![no_main]

use tunic_fuzz::{RELAY, seed};
use tunic_protocol::parcel::Parcel;

fn valid() -> Vec<u8> {
    let evidence = RELAY.evidence.as_bytes();
    [b"TUNICPCL\x01", &(evidence.len() as u16).to_be_bytes()[..], evidence, &[0; 64]].concat()
}

libfuzzer_sys::fuzz_target!(init: seed(valid()), |bytes: &[u8]| {
    if let Ok(parcel) = Parcel::parse(bytes) {
        assert_eq!(parcel.to_bytes(), bytes);
    }
});
