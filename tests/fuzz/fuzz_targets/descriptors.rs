//! A file of server descriptors, with tor's certificates and the evidence item.
#![no_main]

use tunic_attest::Evidence;
use tunic_fuzz::{RELAY, seed};
use tunic_verifier::tor::descriptor::{self, Descriptor};

libfuzzer_sys::fuzz_target!(init: seed(RELAY.descriptor("relay")), |file: &[u8]| {
    for text in descriptor::split(file) {
        assert!(!descriptor::nickname(text).contains(char::is_control));
        let _ = Descriptor::parse(text).and_then(|descriptor| descriptor.check_signatures());
        if let Ok(Some(evidence)) = Evidence::from_document(text) {
            assert_eq!(Evidence::from_document(evidence.to_item().as_bytes()), Ok(Some(evidence)));
        }
    }
});
