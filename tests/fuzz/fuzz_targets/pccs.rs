//! A collateral service's answer: the issuer chain header, a line break, and the body.
#![no_main]

use std::sync::LazyLock;

use openssl::x509::X509;
use tunic_attest::{AttestationRoot, Collateral};
use tunic_fuzz::seed;
use tunic_verifier::collateral::documents::{Issuer, SignedJson, revocation_list, root_certificate};
use tunic_sample::{SAMPLE_COLLATERAL, SAMPLE_TIME};

static ROOT: LazyLock<X509> = LazyLock::new(|| root_certificate(&AttestationRoot::Intel).unwrap());

fn answer() -> String {
    let sample = Collateral::parse(SAMPLE_COLLATERAL).unwrap().entries()[0].documents.clone();
    let chain = sample.tcb_info_issuer_chain.replace('\n', "%0A");
    let signature = tunic_attest::Hex::<64>(sample.tcb_info_signature.try_into().unwrap());
    format!("{chain}\n{{\"tcbInfo\":{},\"signature\":\"{signature}\"}}", sample.tcb_info)
}

libfuzzer_sys::fuzz_target!(init: seed(answer()), |answer: &[u8]| {
    let (header, body) = answer.split_at(answer.iter().position(|&b| b == b'\n').unwrap_or(0));
    let _ = revocation_list(body, &ROOT, SAMPLE_TIME);
    if let Ok(issuer) = Issuer::parse(header, &ROOT) {
        let _ = SignedJson::parse(body, "tcbInfo", &issuer, SAMPLE_TIME);
    }
});
