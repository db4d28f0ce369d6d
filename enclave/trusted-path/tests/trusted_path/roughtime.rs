use tunic_trusted_path::PathFault;

use crate::server::{ANSWER, question, response};

#[test]
fn a_request_is_as_long_as_servers_demand() {
    assert_eq!(question().packet().len(), 12 + 1024);
}

#[test]
fn the_version_and_the_index_count() {
    let verify = |version, index| question().verify(&response(version, index));
    assert_eq!(verify(1, 0), Ok(ANSWER));
    assert_eq!(verify(2, 0), Err(PathFault::Roughtime("has a version that we did not offer")));
    assert!(verify(0x8000_000c, 0).is_err(), "a draft's signatures have another context");
    assert_eq!(verify(1, 1), Err(PathFault::Roughtime("is not for our nonce")));
}

#[test]
fn no_changed_bit_changes_the_time() {
    let (question, sound) = (question(), response(1, 0));
    // A response may lack TYPE, so the name of that tag is the one thing that can change.
    let optional = sound.windows(4).position(|tag| tag == b"TYPE").unwrap();
    for at in 0..sound.len() {
        let mut spoilt = sound.clone();
        spoilt[at] ^= 1 << (at % 8);
        let is_harmless = |answer| answer == ANSWER && (optional..optional + 4).contains(&at);
        assert!(question.verify(&spoilt).ok().is_none_or(is_harmless), "{at}");
        assert!(question.verify(&sound[..at]).is_err(), "{at}");
    }
}

#[test]
fn a_path_is_at_most_32_whole_nodes() {
    let with_path = |len: u32| {
        // After the framing come the count, five offsets, six tags, the signature and the type.
        let mut packet = response(1, 0);
        packet.splice(128..128, vec![0; len as usize]);
        for at in [8, 24, 28, 32] {
            let word = packet[at..].first_chunk_mut().unwrap();
            *word = (u32::from_le_bytes(*word) + len).to_le_bytes();
        }
        question().verify(&packet)
    };
    assert_eq!(with_path(32 * 32), Err(PathFault::Roughtime("is not for our nonce")));
    for len in [4, 33 * 32] {
        assert_eq!(with_path(len), Err(PathFault::Roughtime("is malformed")), "{len}");
    }
}
