//! The bytes on the wire, spelt out from aesm.proto. The emulator's aesmd shares our messages, and
//! so would share a mistake in them.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::*;

fn listen(name: &str) -> (UnixListener, String) {
    let name = format!("tunic-test-{name}-{}", std::process::id());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap());
    (listener.unwrap(), format!("@{name}"))
}

/// What `ask` makes of `response`, and the request that it has sent.
fn exchange<T>(name: &str, response: &[u8], ask: impl FnOnce(Aesmd) -> T) -> (T, Vec<u8>) {
    let (listener, socket) = listen(name);
    std::thread::scope(|scope| {
        let server = scope.spawn(|| {
            let (mut stream, mut bytes) = (listener.accept().unwrap().0, Vec::new());
            stream.write_all(&[&(response.len() as u32).to_le_bytes(), response].concat()).unwrap();
            stream.read_to_end(&mut bytes).unwrap();
            bytes
        });
        let result = ask(Aesmd { socket: &socket, timeout: Duration::from_secs(60) });
        (result, server.join().unwrap())
    })
}

#[test]
fn a_quote_is_asked_for_as_intels_protocol_has_it_and_loses_its_padding() {
    let quote = [&[7; 432][..], &[2, 0, 0, 0, 8, 9]].concat();
    // Field 17 of 505 bytes: no error, and 500 bytes of quote.
    let head = [0x8a, 1, 0xf9, 3, 0x08, 0, 0x12, 0xf4, 3];
    let response = [&head[..], &quote, &[0; 62]].concat();
    let (answer, request) = exchange("quote", &response, |aesmd| aesmd.quote(&[5; 432]));
    assert_eq!(answer.unwrap(), quote);
    // 701 bytes: field 17 of 697, with the report, the key's id and the buffer's size.
    let head = [0xbd, 2, 0, 0, 0x8a, 1, 0xb9, 5, 0x0a, 0xb0, 3];
    let expected = [&head[..], &[5; 432], &[0x12, 0x80, 2], &key_id(), &[0x20, 0x80, 0x40]];
    assert_eq!(request, expected.concat());
}

#[test]
fn a_quote_that_is_cut_short_is_no_answer() {
    let response = [0x8a, 1, 5, 0x08, 0, 0x12, 1, 7];
    let (answer, _) = exchange("short", &response, |aesmd| aesmd.quote(&[5; 432]));
    assert!(matches!(answer, Err(Error::Unintelligible(_))), "{answer:?}");
}

#[test]
fn a_frozen_aesmd_holds_nobody_up_even_once_its_queue_is_full() {
    let (listener, socket) = listen("frozen");
    net::listen(&listener, 0).unwrap();
    let aesmd = Aesmd { socket: &socket, timeout: Duration::from_millis(10) };
    assert!(matches!(aesmd.target_info(), Err(Error::Silent(_))));
    assert!(matches!(aesmd.target_info(), Err(Error::Unreachable(_))));
}
