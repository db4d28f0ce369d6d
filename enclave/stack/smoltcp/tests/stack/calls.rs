//! The program's calls have Linux's results.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use libc::{
    EADDRINUSE, EADDRNOTAVAIL, EAGAIN, ECONNREFUSED, ECONNRESET, EINVAL, EMSGSIZE, ENETUNREACH,
    EPIPE, IPPROTO_TCP, TCP_NODELAY,
};
use smoltcp::wire::{IpProtocol, TcpControl};
use tunic_sockets_core::message::{Answer, Figures, Kind, NO_SOCKET};
use tunic_sockets_core::{Address, Backend, Command};
use tunic_stack_core::Stack;

use crate::host::{Host, v4, v6};
use crate::network::{Network, Path};
use crate::stranger::{Stranger, complaint, packet, segments};

const SECOND: Duration = Duration::from_secs(1);

fn network() -> Network {
    Network::new(1, Path { delay: Duration::from_millis(5), ..Path::default() })
}

#[test]
fn bind_takes_free_ports_of_our_own_addresses() {
    let mut host = Host::new(1, 1);
    let wildcard: SocketAddr = "0.0.0.0:80".parse().unwrap();
    let first = host.bind(wildcard, Kind::Stream).unwrap();
    assert_eq!(host.bind((v4(1), 80).into(), Kind::Stream), Err(EADDRINUSE));
    assert_eq!(host.bind((v4(2), 81).into(), Kind::Stream), Err(EADDRNOTAVAIL));
    assert_eq!(host.ask(first, Command::Bind(Address::Ip((v4(1), 81).into()))), Err(EINVAL));
    assert!(host.bind((v6(1), 80).into(), Kind::Stream).is_ok());
    assert!(host.bind(wildcard, Kind::Datagram).is_ok());
    host.sockets.close(first);
    assert!(host.bind(wildcard, Kind::Stream).is_ok());

    let any = host.bind((v4(1), 0).into(), Kind::Stream).unwrap();
    assert!(matches!(host.sockets.local_address(any), Some(Address::Ip(it)) if it.port() >= 1024));
}

#[test]
fn interfaces_are_the_inner_addresses() {
    let mut host = Host::new(1, 1);
    host.ask(NO_SOCKET, Command::Interfaces).unwrap();
    let found: Vec<IpAddr> = host.sockets.take_interfaces().iter().map(|it| it.0).collect();
    assert_eq!(found, [v4(1), v6(1)]);
}

#[test]
fn connect_fails_with_the_cause() {
    let mut network = network();
    let closed = network.hosts[0].connect((v6(2), 80).into());
    let loopback = network.hosts[0].connect("127.0.0.1:80".parse().unwrap());
    network.wait(SECOND);
    assert_eq!(
        [closed, loopback].map(|id| network.hosts[0].error(id)),
        [ECONNREFUSED, ENETUNREACH]
    );
}

#[test]
fn a_host_reaches_its_own_address_without_the_wire() {
    let mut host = Host::new(1, 1);
    let listener = host.listen((v4(1), 80).into(), 1);
    let client = host.connect((v4(1), 80).into());
    assert_eq!(host.output().len(), 0);
    let (server, peer) = host.sockets.accept(listener).unwrap();
    assert_eq!(Some(peer), host.sockets.local_address(client));
    host.sockets.send(client, b"self-test", None).unwrap();
    assert_eq!((host.output().len(), host.read(server).unwrap()), (0, b"self-test".to_vec()));
}

#[test]
fn close_delivers_what_was_sent_and_a_later_write_breaks_the_pipe() {
    let mut network = network();
    let [client, server] = network.connect(v4(2), 1)[0];
    assert_eq!(network.hosts[0].sockets.send(client, &[7; 200_000], None), Ok(200_000));
    network.hosts[0].sockets.close(client);
    network.wait(SECOND);
    assert_eq!(network.hosts[1].read(server).unwrap(), [7; 200_000]);
    network.hosts[1].sockets.send(server, b"too late", None).unwrap();
    network.wait(SECOND);
    assert_eq!(network.hosts[1].read(server), Ok(vec![]));
    assert_eq!(network.hosts[1].sockets.send(server, b"again", None), Err(EPIPE));
}

#[test]
fn close_with_unread_data_resets_after_the_data() {
    let mut network = network();
    let [client, server] = network.connect(v4(2), 1)[0];
    network.hosts[0].sockets.send(client, b"unread", None).unwrap();
    network.hosts[1].sockets.send(server, b"read", None).unwrap();
    network.wait(SECOND);
    network.hosts[1].sockets.close(server);
    network.wait(SECOND);
    assert_eq!(network.hosts[0].read(client).unwrap(), b"read");
    assert_eq!(network.hosts[0].read(client), Err(ECONNRESET));
}

#[test]
fn closing_a_listener_resets_what_it_has_not_accepted() {
    let (mut host, mut peers) = (Host::new(1, 1), [0, 1].map(Stranger::new));
    let listener = host.listen(peers[0].target, 4);
    peers[0].shake_hands(&mut host);
    peers[1].knock(&mut host);
    host.sockets.close(listener);
    assert_eq!(segments(&host.output())[0].control, TcpControl::Rst);
    assert_eq!(peers[1].say(&mut host, TcpControl::None, &[])[0].control, TcpControl::Rst);
    assert_eq!(host.counters().connections, 0);
}

#[test]
fn goodbye_ends_every_stream() {
    let (mut host, _, _) = Stranger::connected();
    host.sockets.backend.submit(NO_SOCKET, &Command::Goodbye, &[]);
    assert_eq!(segments(&host.output())[0].control, TcpControl::Fin);
}

#[test]
fn small_writes_wait_for_each_other_unless_told_not_to() {
    let (mut host, id, _) = Stranger::connected();
    let write = |host: &mut Host| host.sockets.send(id, b"x", None).map(|_| host.output().len());
    assert_eq!([write(&mut host), write(&mut host)], [Ok(1), Ok(0)]);
    host.sockets.set_option(id, (IPPROTO_TCP, TCP_NODELAY), 5).unwrap();
    assert_eq!(host.ask(id, Command::GetOption((IPPROTO_TCP, TCP_NODELAY))), Ok(Answer::Value(1)));
    assert_eq!([write(&mut host), write(&mut host)], [Ok(1), Ok(1)]);
}

#[test]
fn kist_sees_each_byte_once_and_a_writer_is_held_back() {
    let (mut host, id, _) = Stranger::connected();
    let mut written = 0;
    while let Ok(len) = host.sockets.send(id, &[0; 50_000], None) {
        written += len as u32;
        host.output();
    }
    assert_eq!(written, (64 + 256) << 10);
    host.sockets.figures(id, true).unwrap();
    host.pump();
    let expected = Figures { cwnd: 10, unacked: 10, mss: 1380, notsent: written - 13_800 };
    assert_eq!(host.sockets.figures(id, false), Ok(expected));
}

#[test]
fn datagrams_go_there_and_back() {
    for ip in [v4, v6] {
        let (mut network, resolver) = (network(), SocketAddr::new(ip(2), 53));
        let server = network.hosts[1].bind(resolver, Kind::Datagram).unwrap();
        let client = network.hosts[0].open(ip(1), Kind::Datagram);
        network.hosts[0].sockets.send(client, b"query", Some(Address::Ip(resolver))).unwrap();
        network.wait(SECOND);
        let query = network.hosts[1].sockets.receive(server, &mut [0; 9], false).unwrap();
        let (from, len) = query.datagram.unwrap();
        network.hosts[1].sockets.send(server, &[len as u8; 1232], Some(from)).unwrap();
        network.wait(SECOND);
        assert_eq!(network.hosts[0].read(client).unwrap(), [5; 1232]);
    }
}

#[test]
fn a_datagram_fails_with_the_cause() {
    for (ip, port_unreachable) in [(v4 as fn(u8) -> IpAddr, [3, 3]), (v6, [1, 4])] {
        let mut host = Host::new(1, 1);
        let id = host.open(ip(1), Kind::Datagram);
        host.sockets.connect(id, Address::Ip((ip(9), 53).into())).unwrap();
        host.pump();
        assert!(
            matches!(host.sockets.local_address(id), Some(Address::Ip(it)) if it.ip() == ip(1))
        );
        host.sockets.send(id, &[0; 1400], None).unwrap();
        assert_eq!(host.error(id), EMSGSIZE);
        host.sockets.send(id, b"query", None).unwrap();
        let query = host.output().remove(0);
        host.sockets.backend.input(&complaint(&query, port_unreachable, 0));
        assert_eq!([host.read(id), host.read(id)], [Err(ECONNREFUSED), Err(EAGAIN)]);
    }
}

#[test]
fn ping_is_answered() {
    let mut host = Host::new(1, 1);
    for (ip, protocol, [request, reply]) in
        [(v4 as fn(u8) -> IpAddr, IpProtocol::Icmp, [8, 0]), (v6, IpProtocol::Icmpv6, [128, 129])]
    {
        let echo = |kind| [kind, 0, 0, 0, 1, 2, 3, 4, 5];
        host.sockets.backend.input(&packet(ip(9), ip(1), protocol, &echo(request)));
        assert_eq!(host.output(), [packet(ip(1), ip(9), protocol, &echo(reply))]);
    }
}
