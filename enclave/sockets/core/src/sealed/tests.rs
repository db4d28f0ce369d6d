use super::*;
use crate::channel::Urgency::{High, Low};
use crate::channel::tests::with_memory;

const KEY: [u8; 16] = [7; 16];

type End<'m> = Sealed<'m, String, String>;
type Messages = Vec<(String, Vec<u8>)>;

/// The batches that one end makes of `messages`, as the host sees them. `None` ends a batch.
fn sealed(key: [u8; 16], is_stack: bool, messages: &[Option<(&str, &[u8])>]) -> Vec<Vec<u8>> {
    with_memory(|memory| {
        let mut end = End::new(Channel::enclave(memory), &key, is_stack).unwrap();
        for message in messages {
            match message {
                Some((text, payload)) => end.send(&text.to_string(), payload, High).unwrap(),
                None => end.seal().unwrap(),
            }
        }
        end.seal().unwrap();
        let (mut host, mut batch) = (RawChannel::helper(memory), Vec::new());
        host.start_batch().unwrap();
        std::iter::from_fn(|| host.receive(&mut batch).unwrap().map(|_| batch.clone())).collect()
    })
}

/// What the stack's end makes of `batches`.
fn opened(batches: &[&Vec<u8>]) -> Result<Messages, Fault> {
    with_memory(|memory| {
        let mut host = RawChannel::enclave(memory);
        batches.iter().for_each(|batch| host.send(NO_SOCKET, &(), batch, High));
        let mut end = End::new(Channel::helper(memory), &KEY, true)?;
        end.channel.start_batch()?;
        let mut all = Vec::new();
        while let Some((text, payload)) = end.receive()? {
            all.push((text, payload.to_vec()));
        }
        Ok(all)
    })
}

#[test]
fn messages_of_any_length_arrive_in_order() {
    let (bytes, text) = (Vec::from_iter((0..MAX_PAYLOAD).map(|at| at as u8)), "x".repeat(300));
    let lengths = [0, 1, 701, 702, 703, MAX_PAYLOAD, 0, MAX_PAYLOAD - 1, 40_000, 40_000];
    let messages = lengths.map(|len| Some((text.as_str(), &bytes[..len])));
    let expected = lengths.map(|len| (text.clone(), bytes[..len].to_vec()));
    for script in [messages.to_vec(), messages.iter().flat_map(|&it| [it, None]).collect()] {
        let batches = sealed(KEY, false, &script);
        assert!(batches.iter().all(|batch| batch.len() % PADDING == 0));
        assert_eq!(opened(&Vec::from_iter(&batches)), Ok(expected.to_vec()));
    }
}

#[test]
fn the_host_sees_neither_a_message_nor_its_length() {
    let (short, long) = (Some(("[::1]:1", &[][..])), Some(("[2001:db8::1]:9001", &[0; 500][..])));
    let batches = sealed(KEY, false, &[short, None, short, None, long]);
    assert_eq!(Vec::from_iter(batches.iter().map(Vec::len)), [PADDING; 3]);
    assert_ne!(batches[0], batches[1]);
    assert!(!batches[2].windows(8).any(|part| part == b"2001:db8" || part == [0; 8]));
}

#[test]
fn only_the_next_batch_of_the_other_end_opens() {
    let script = [Some(("first", &[][..])), None, Some(("second", &[][..]))];
    let batches = sealed(KEY, false, &script);
    let (first, second) = (&batches[0], &batches[1]);
    assert_eq!(opened(&[first, second]).unwrap().len(), 2);

    let mut altered = first.clone();
    altered[PADDING / 2] ^= 1;
    let (reflected, earlier_run) = (sealed(KEY, true, &script), sealed([8; 16], false, &script));
    let cut = first[..PADDING - 8].to_vec();
    let wrong = [second, &altered, &cut, &Vec::new(), &reflected[0], &earlier_run[0]];
    for batch in wrong {
        assert_eq!(opened(&[batch]), Err(Fault::Seal));
    }
    assert_eq!(opened(&[first, first]), Err(Fault::Seal));
}

#[test]
fn an_enclave_that_has_the_key_can_still_break_the_format() {
    let no_kind_of_option = [2];
    let payload_beyond_the_batch = [1, 0, 9];
    for plain in [&no_kind_of_option[..], &payload_beyond_the_batch, &[1]] {
        let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &KEY).unwrap());
        let mut batch = plain.to_vec();
        key.seal_in_place_append_tag(next_nonce(&mut 0), Aad::empty(), &mut batch).unwrap();
        assert_eq!(opened(&[&batch]), Err(Fault::Frame));
    }
}

#[test]
fn a_batch_is_as_urgent_as_its_most_urgent_message() {
    with_memory(|memory| {
        let mut end = End::new(Channel::enclave(memory), &KEY, false).unwrap();
        RawChannel::helper(memory).fall_asleep(High).unwrap();
        let mut wakes = |urgencies: [Urgency; 2]| {
            urgencies.into_iter().for_each(|it| end.send(&String::new(), &[], it).unwrap());
            end.seal().unwrap();
            end.channel.must_wake_peer(Low)
        };
        assert_eq!([wakes([Low, Low]), wakes([High, Low])], [false, true]);
    });
}
