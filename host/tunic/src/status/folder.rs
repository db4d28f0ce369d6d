//! What a node's folder shows that the node does not report: room on its disk, and whether a web
//! node's certificate has all of its names and is being renewed.

use std::net::IpAddr;

use openssl::x509::{GeneralNameRef, X509};
use tunic_web_settings::{Settings, paths};

use super::host::{Place, contents};
use super::metrics::Metrics;

pub fn observe(place: &Place, metrics: &mut Metrics) {
    if let Ok(disk) = rustix::fs::statvfs(&place.folder) {
        // Some file systems count no inodes.
        let has_inodes = disk.f_favail > 0 || disk.f_files == 0;
        let bytes = if has_inodes { disk.f_bavail.saturating_mul(disk.f_frsize) } else { 0 };
        metrics.gauge("tunic_node_disk_available_bytes", "What the node can write", &[], bytes);
    }
    for (name, is_there) in certified_names(place).unwrap_or_default() {
        let help = "Whether the certificate from a CA has this name";
        metrics.gauge("tunic_node_name_certified", help, &[("web_name", &name)], is_there);
    }
    let renewal = String::from_utf8_lossy(&contents(place.renewal())).into_owned();
    metrics.extend(&Metrics::parse_only("tunic_acme_", &renewal), |_| {});
}

fn certified_names(place: &Place) -> Option<Vec<(String, bool)>> {
    let file = contents(place.open(paths::WEB_SETTINGS));
    let names = Settings::parse(&file).map(|settings| settings.names);
    let names = names.or_else(|_| tunic_tls_settings::names(&file)).ok()?;
    let pem = contents(place.open(paths::CHAIN_OUT));
    // At a header, which has a colon, OpenSSL would ask the terminal for a password.
    let leaf = X509::from_pem(Some(&pem).filter(|pem| !pem.contains(&b':'))?).ok()?;
    let entries = leaf.subject_alt_names();
    let is_there = |name: &str| entries.iter().flatten().any(|entry| covers(entry, name));
    Some(names.iter().map(|name| (name.clone(), is_there(name))).collect())
}

/// As a browser judges it: a wildcard stands for one whole label.
fn covers(entry: &GeneralNameRef, name: &str) -> bool {
    match name.parse() {
        Ok(IpAddr::V4(address)) => entry.ipaddress() == Some(&address.octets()[..]),
        Ok(IpAddr::V6(address)) => entry.ipaddress() == Some(&address.octets()[..]),
        Err(_) => entry.dnsname().is_some_and(|pattern| {
            let wildcard = name.split_once('.').map(|(_, parent)| format!("*.{parent}"));
            pattern.eq_ignore_ascii_case(name)
                || wildcard.is_some_and(|it| pattern.eq_ignore_ascii_case(&it))
        }),
    }
}
