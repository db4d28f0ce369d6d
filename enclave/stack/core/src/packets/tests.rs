use super::*;

fn ends(memory: &Memory) -> (Port<'_>, Port<'_>) {
    (Port::enclave(memory, 9), Port::forwarder(memory))
}

fn batch(port: &mut Port) -> Vec<Result<Vec<u8>, Malformed>> {
    let mut all = Vec::from_iter(port.start_batch(SLOTS).err().map(Err));
    let mut packet = Vec::new();
    while let Some(result) = port.receive(&mut packet) {
        all.push(result.map(|()| packet.clone()));
    }
    all
}

#[test]
fn packets_of_every_length_pass_round_and_round() {
    let memory = Memory::zeroed();
    let (mut enclave, mut forwarder) = ends(&memory);
    for len in (1..=MAX_PACKET).chain(1..=MAX_PACKET) {
        let packet = vec![len as u8; len];
        enclave.send(&packet);
        assert!(!forwarder.has_packets());
        enclave.publish();
        assert_eq!(batch(&mut forwarder), [Ok(packet)]);
    }
}

#[test]
fn padding_is_zero() {
    let memory = Memory::zeroed();
    ends(&memory).0.send(&[0xff; 16][..9]);
    assert_eq!(memory.outward_slots.0[0][2].load(Relaxed), 0xff);
}

#[test]
fn a_full_ring_takes_no_more_until_it_is_read() {
    let memory = Memory::zeroed();
    let (mut enclave, mut forwarder) = ends(&memory);
    (0..=SLOTS).for_each(|n| enclave.send(&n.to_le_bytes()));
    enclave.publish();
    assert!(!enclave.has_room());
    let sent = Vec::from_iter((0..SLOTS).map(|n| Ok(n.to_le_bytes().to_vec())));
    assert_eq!(batch(&mut forwarder), sent);
    assert!(enclave.has_room());
}

#[test]
fn a_wrong_length_loses_one_packet() {
    for len in [0, MAX_PACKET as u64 + 1, 1 << 32 | 1, u64::MAX] {
        let memory = Memory::zeroed();
        let (mut enclave, mut forwarder) = ends(&memory);
        forwarder.send(b"first");
        forwarder.send(b"second");
        forwarder.publish();
        memory.inward_slots.0[0][0].store(len, Relaxed);
        assert_eq!(batch(&mut enclave), [Err(Malformed), Ok(b"second".to_vec())]);
    }
}

#[test]
fn the_rings_outlive_wrong_counters() {
    for wrong in [SLOTS + 1, 1 << 63, u64::MAX - 1] {
        let memory = Memory::zeroed();
        let (mut enclave, mut forwarder) = ends(&memory);
        memory.inward.written.0.store(wrong, Relaxed);
        assert_eq!(batch(&mut enclave), [Err(Malformed)]);
        // A forwarder that starts now goes on from there, through the wrap.
        (forwarder.outgoing.written, forwarder.outgoing.read) = (wrong, wrong);
        (0..3).for_each(|_| forwarder.send(b"next"));
        forwarder.publish();
        assert_eq!(batch(&mut enclave).iter().flatten().count(), 3);

        (0..SLOTS).for_each(|_| enclave.send(b"full"));
        memory.outward.read.0.store(wrong, Relaxed);
        assert!(!enclave.has_room());
        memory.outward.read.0.store(1, Relaxed);
        assert!(enclave.has_room());
    }
}

#[test]
fn the_enclave_does_not_sleep_on_a_packet() {
    let memory = Memory::zeroed();
    let (enclave, mut forwarder) = ends(&memory);
    assert!(enclave.fall_asleep());
    forwarder.send(b"wake");
    forwarder.publish();
    assert!(!enclave.fall_asleep());
}
