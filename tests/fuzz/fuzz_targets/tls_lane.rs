//! A hostile caller's requests to a tls node's enclave. No reply may hold the key, or agree to less
//! than the enclave's least. With an odd first byte, a real client has opened connection 1 before.
#![no_main]

use std::sync::{Arc, LazyLock};

use openssl::ec::{EcGroup, EcKey};
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{HandshakeError, Ssl, SslContext, SslMethod, SslVersion};
use openssl::x509::X509;
use tunic_fuzz::seed;
use tunic_tls::site::SUITES;
use tunic_tls::wire::{Reply, State, list};
use tunic_tls::{Caller, Keeper, Lane};

struct World {
    keeper: Arc<Keeper>,
    secret: Vec<u8>,
    leaf: Vec<u8>,
    client: SslContext,
}

static WORLD: LazyLock<World> = LazyLock::new(|| {
    let key = EcKey::generate(&EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap()).unwrap();
    let secret = key.private_key().to_vec();
    let key = PKey::from_ec_key(key).unwrap();
    let mut leaf = X509::builder().unwrap();
    let time = openssl::asn1::Asn1Time::from_unix(0).unwrap();
    leaf.set_not_before(&time).and(leaf.set_not_after(&time)).and(leaf.set_pubkey(&key)).unwrap();
    leaf.sign(&key, openssl::hash::MessageDigest::sha256()).unwrap();
    let leaf = leaf.build().to_der().unwrap();
    let keeper = Keeper::new(&key.private_key_to_pkcs8().unwrap()).unwrap();
    keeper.show(std::slice::from_ref(&leaf), std::slice::from_ref(&leaf));
    let client = SslContext::builder(SslMethod::tls_client()).unwrap().build();
    World { keeper: keeper.into(), secret, leaf, client }
});

#[derive(Debug)]
struct Accepting;

impl Caller for Accepting {
    fn ask(&self, question: &Reply) -> Option<u8> {
        check(question);
        Some(0)
    }
}

/// What a client has to send, and what it has yet to read.
#[derive(Debug, Default)]
struct Wire {
    sent: Vec<u8>,
    unread: std::collections::VecDeque<u8>,
}

impl std::io::Read for Wire {
    fn read(&mut self, room: &mut [u8]) -> std::io::Result<usize> {
        match self.unread.is_empty() {
            true => Err(std::io::ErrorKind::WouldBlock.into()),
            false => self.unread.read(room),
        }
    }
}

impl std::io::Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.sent.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn check(reply: &Reply) {
    let [version, suite, group] = reply.agreed;
    assert!(matches!(version, 0 | 0x303 | 0x304) && matches!(group, 0 | 23 | 24 | 29));
    assert!(suite == 0 || SUITES.iter().any(|it| u16::from(it.suite()) == suite));
    // libFuzzer learns the operands of an ordinary comparison, and would send the key in itself.
    let is_key = |it: &[u8]| openssl::memcmp::eq(it, &WORLD.secret);
    for part in [&reply.note, &reply.plaintext, &reply.records] {
        assert!(!part.windows(WORLD.secret.len()).any(is_key));
    }
}

/// Opens connection `id` with a real client, and returns the requests that did.
fn shake(lane: &mut Lane, id: u8, version: SslVersion) -> Vec<Vec<u8>> {
    let mut client = Ssl::new(&WORLD.client).unwrap();
    client.set_max_proto_version(Some(version)).unwrap();
    let fields = [&b"\x13\x01\xc0\x2b"[..], b"\0\x1d", &list([&WORLD.leaf]), b"", b"", b""];
    let mut head = [&[1, 0, 0, 0, id, 0b11_1111, 2, 0, 0, 1, 0][..], &list(fields)].concat();
    let (mut step, mut requests) = (client.connect(Wire::default()), Vec::new());
    loop {
        let wire = match &mut step {
            Ok(stream) => stream.get_mut(),
            Err(HandshakeError::WouldBlock(stream)) => stream.get_mut(),
            Err(error) => panic!("{error}"),
        };
        requests.push([head, std::mem::take(&mut wire.sent)].concat());
        let reply = lane.answer(requests.last().unwrap()).unwrap();
        if reply.state == State::Open {
            return requests;
        }
        assert_eq!(reply.state, State::Handshaking);
        wire.unread.extend(&reply.records);
        head = vec![2, 0, 0, 0, id];
        if let Err(HandshakeError::WouldBlock(stream)) = step {
            step = stream.handshake();
        }
    }
}

fn lane() -> Lane {
    Lane::new(WORLD.keeper.clone(), Arc::new(Accepting))
}

fn valid() -> Vec<u8> {
    let mut requests = vec![b"\x03\0\0\0\x01data".to_vec(), b"\x04\0\0\0\x01".to_vec()];
    requests.extend(shake(&mut lane(), 2, SslVersion::TLS1_2));
    requests.extend(shake(&mut lane(), 3, SslVersion::TLS1_3));
    [vec![1], list(requests)].concat()
}

libfuzzer_sys::fuzz_target!(init: seed(valid()), |input: &[u8]| {
    let Some((first, mut rest)) = input.split_first() else { return };
    let mut lane = lane();
    if first & 1 == 1 {
        shake(&mut lane, 1, if first & 2 == 0 { SslVersion::TLS1_3 } else { SslVersion::TLS1_2 });
    }
    while let Some((len, after)) = rest.split_first_chunk() {
        let request;
        (request, rest) = after.split_at(after.len().min(u32::from_be_bytes(*len) as usize));
        lane.answer(request).map(check);
    }
});
