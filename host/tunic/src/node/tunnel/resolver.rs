//! Warns an exit whose resolver is on loopback, where DNS from the tunnel's stack cannot go.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use tunic_common::say;
use tunic_node::layout;

use crate::node::folder::Folder;

/// Goes by the staged torrc, in which each line is an option's own name and its value.
pub fn warn(folder: &Folder) {
    let read = |name: &str| fs::read_to_string(folder.path(name)).unwrap_or_default();
    let torrc = read(layout::TORRC);
    let value = |option| {
        let mut values = torrc.lines().filter_map(|line| line.strip_prefix(option));
        values.next_back().map(|value| value.trim_matches([' ', '"']))
    };
    let is_exit = match value("ExitRelay ") {
        None | Some("auto") => {
            value("ExitPolicy ").is_some() || value("ReducedExitPolicy ") == Some("1")
        }
        Some(choice) => choice == "1",
    };
    let file = value("ServerDNSResolvConfFile ").unwrap_or_default();
    if is_exit && !names_remote_server(&read(&format!("{}/{file}", layout::INPUT_FILES))) {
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
