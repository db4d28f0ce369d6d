use super::*;

fn memory() -> Box<[AtomicU64; WORDS]> {
    (0..WORDS).map(|_| AtomicU64::new(0)).collect::<Box<[_]>>().try_into().unwrap()
}

fn take(reader: &mut Reader) -> Result<Option<[Vec<u8>; 2]>, Fault> {
    let (mut message, mut payload) = (Vec::new(), Vec::new());
    reader.refresh()?;
    Ok(reader.read(&mut message, &mut payload)?.then_some([message, payload]))
}

#[test]
fn frames_of_any_length_survive_the_wrap() {
    let memory = memory();
    let (mut writer, mut reader) = (Writer::new(Ring(&memory)), Reader::new(Ring(&memory)));
    for len in (0..=MAX_PAYLOAD).step_by(997) {
        let payload: Vec<u8> = (0..len).map(|at| (at * 7 + len) as u8).collect();
        let message = &payload[..len % MAX_MESSAGE];
        assert_eq!(writer.write(message, &payload), Ok(true));
        assert_eq!(take(&mut reader), Ok(Some([message.into(), payload])));
    }
    assert!(writer.written > 2 * CAPACITY);
    assert_eq!(take(&mut reader), Ok(None));
}

#[test]
fn padding_is_zero() {
    let memory = memory();
    Writer::new(Ring(&memory)).write(&b"m-secret"[..1], &b"p-secret"[..1]).unwrap();
    assert_eq!([2, 3].map(|at| memory[DATA + at].load(Relaxed)), [b'm', b'p'].map(u64::from));
}

#[test]
fn a_full_ring_takes_nothing_and_refuses_a_reader_that_is_ahead() {
    let memory = memory();
    let mut writer = Writer::new(Ring(&memory));
    while writer.write(&[], &[0; MAX_PAYLOAD]).unwrap() {}
    assert!(writer.written <= CAPACITY);
    for read in [writer.written + 1, u64::MAX] {
        memory[READ].store(read, Relaxed);
        assert_eq!(writer.write(&[], &[0; MAX_PAYLOAD]), Err(Fault::Counter));
    }
}

#[test]
fn a_writer_that_goes_back_or_too_far_is_refused() {
    for written in [1, CAPACITY + 3, u64::MAX] {
        let memory = memory();
        let mut reader = Reader::new(Ring(&memory));
        Writer::new(Ring(&memory)).write(&[], &[]).unwrap();
        take(&mut reader).unwrap();
        memory[WRITTEN].store(written, Relaxed);
        assert_eq!(take(&mut reader), Err(Fault::Counter));
    }
}

#[test]
fn a_wrong_length_is_refused_even_with_the_right_check_word() {
    for (message, payload, written) in
        [(MAX_MESSAGE + 1, 0, CAPACITY), (0, MAX_FRAME + 1, CAPACITY), (0, 9, 3), (0, 0, 1)]
    {
        let memory = memory();
        let lengths = (message as u64) << 32 | payload as u64;
        memory[DATA].store(lengths, Relaxed);
        memory[DATA + 1].store(check_word(0, lengths, &vec![0; message]), Relaxed);
        memory[WRITTEN].store(written, Relaxed);
        assert_eq!(take(&mut Reader::new(Ring(&memory))), Err(Fault::Frame));
    }
}

#[test]
fn any_flipped_bit_outside_the_payload_is_refused() {
    let memory = memory();
    for bit in 0..3 * 64 {
        Writer::new(Ring(&memory)).write(b"8 bytes.", b"payload").unwrap();
        memory[DATA + bit / 64].fetch_xor(1 << (bit % 64), Relaxed);
        assert_eq!(take(&mut Reader::new(Ring(&memory))), Err(Fault::Frame));
    }
}
