//! Which GeoIP data a node gets, and what cannot do without.

use std::path::{Path, PathBuf};

use tunic_torrc::{Entry, Finding, Kind, Source};

use super::flatten::Torrc;
use crate::image;

/// Each option, and tor's name for its file.
const FILES: [(&str, &str); 2] = [("GeoIPFile", "geoip"), ("GeoIPv6File", "geoip6")];

/// The file that came with this command, or else that of the host's plain tor.
fn shipped(name: &str) -> Option<PathBuf> {
    let folders = image::prefix().map(|it| it.join("share")).into_iter();
    let folders = folders.chain([Path::new("/usr/share/tor").into()]);
    folders.map(|folder| folder.join(name)).find(|file| file.is_file())
}

fn names_country(entry: &Entry) -> bool {
    entry.option.as_deref().is_some_and(|name| {
        let is_set_of_relays = name.ends_with("Nodes") || name == "NodeFamily";
        name.ends_with("CCs") || (is_set_of_relays && entry.given().contains('{'))
    })
}

/// The files for a node with these options, if it names none. A test network's addresses lie in no
/// country, so its nodes are spared 25 MB unless an option asks.
pub fn defaults(torrc: &Torrc, policy: &[Entry]) -> Vec<(&'static str, PathBuf)> {
    let is_test = policy.iter().any(|it| it.is("TestingTorNetwork") && it.given() == "1");
    let is_wanted = !is_test || torrc.entries.iter().chain(policy).any(names_country);
    let files = FILES.into_iter().filter(|_| is_wanted);
    files.filter_map(|(option, name)| Some((option, shipped(name)?))).collect()
}

/// Whether the node has data, and that has no address in the country `code`.
pub fn lacks_country(torrc: &Torrc, code: &str) -> bool {
    let (option, name) = FILES[0];
    let own = torrc.entries.iter().rfind(|entry| entry.is(option));
    let file = own.map(|entry| torrc.resolve(entry.given())).or_else(|| shipped(name));
    let Some(data) = file.and_then(|file| std::fs::read_to_string(file).ok()) else { return false };
    let code = code.to_uppercase();
    code != "??" && ![format!(",{code}"), format!(",\"{code}")].iter().any(|it| data.contains(it))
}

/// Refuses each line that names a country, if there is no data. tor would match no relay, and so
/// use those that the line is to keep out.
pub fn findings(torrc: &Torrc, policy: &[Entry]) -> Vec<Finding> {
    let (option, name) = FILES[0];
    let has_data = match torrc.entries.iter().rfind(|entry| entry.is(option)) {
        _ if policy.iter().any(|entry| entry.is(option)) => true,
        Some(entry) => torrc.resolve(entry.given()).is_file(),
        None => shipped(name).is_some(),
    };
    let reason = "it names a country, and there is no GeoIP data; correct GeoIPFile, or remove \
                  that option and install the package again";
    let lines = torrc.entries.iter().enumerate().filter(|(_, it)| !has_data && names_country(it));
    lines.map(|(at, it)| Finding::about(Source::Torrc, at, it, Kind::Refused, reason)).collect()
}
