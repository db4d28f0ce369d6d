use tunic_trusted_path::PathFault;
use tunic_trusted_path::boot::BootReport;

use crate::tpm::{NONCE, report, signed, to_bytes};

#[test]
fn only_a_quote_of_pcr_2_in_the_sha_256_bank_counts() {
    assert!(report().verify(&NONCE).is_ok());
    let selection = report().quote.len() - 34 - 10;
    // The TPM's mark, the kind of statement, the number of banks, the bank, and the PCRs.
    for at in [0, 5, selection + 3, selection + 5, selection + 7, selection + 9] {
        let mut other = report();
        other.quote[at] ^= 1;
        let refusal = PathFault::Quote("is not one of PCR 2 alone");
        assert_eq!(signed(other).verify(&NONCE), Err(refusal), "{at}");
    }
}

#[test]
fn the_log_must_be_whole_and_in_order() {
    let spoilers: [fn(&mut Vec<_>); 3] = [Vec::clear, |log| log.reverse(), |log| log.truncate(1)];
    for spoil in spoilers {
        let mut other = report();
        spoil(&mut other.events);
        assert!(matches!(other.verify(&NONCE), Err(PathFault::Log(_))));
    }
}

#[test]
fn no_part_of_a_report_passes() {
    let bytes = to_bytes(&report());
    let passes = |len| BootReport::parse(&bytes[..len]).and_then(|it| it.verify(&NONCE)).is_ok();
    assert_eq!((0..=bytes.len()).filter(|len| passes(*len)).collect::<Vec<_>>(), [bytes.len()]);
}

#[test]
fn nothing_may_follow_a_report_or_its_quote() {
    let longer = [to_bytes(&report()), vec![0]].concat();
    assert!(matches!(BootReport::parse(&longer), Err(PathFault::Malformed(_))));
    let mut other = report();
    other.quote.push(0);
    assert_eq!(signed(other).verify(&NONCE), Err(PathFault::Quote("is not one of PCR 2 alone")));
}
