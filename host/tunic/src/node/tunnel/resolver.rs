//! Warns an exit whose resolver is on loopback, where DNS from the tunnel's stack cannot go.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use tunic_common::say;
use tunic_torrc::staged;

use crate::node::folder::Folder;
use crate::torrc::StagedText;

pub fn warn(folder: &Folder) {
    let read = |name: &str| fs::read_to_string(folder.path(name)).unwrap_or_default();
    let torrc = StagedText::parse(read(staged::TORRC).as_bytes());
    let is_exit = match torrc.value("ExitRelay") {
        "" | "auto" => {
            !torrc.value("ExitPolicy").is_empty() || torrc.value("ReducedExitPolicy") == "1"
        }
        choice => choice == "1",
    };
    let file = torrc.value("ServerDNSResolvConfFile");
    if is_exit && !names_remote_server(&read(&format!("{}/{file}", staged::INPUT_FILES))) {
        say!(
            "tunic: this exit will resolve no name, as secureTCP reaches no resolver on loopback; \
             name one beyond the tunnel in the ServerDNSResolvConfFile"
        );
    }
}

fn names_remote_server(resolv_conf: &str) -> bool {
    let servers = resolv_conf.lines().filter_map(|line| line.trim().strip_prefix("nameserver"));
    let parse = |text: &str| text.parse().or(text.parse().map(|it: SocketAddr| it.ip())).ok();
    let mut addresses = servers.filter_map(|rest| parse(rest.split_whitespace().next()?));
    addresses.any(|address: IpAddr| !address.is_loopback())
}
