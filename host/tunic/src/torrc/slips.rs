//! Lines that tor takes without a word, and that do not do what their author meant.

use std::fs;

use tunic_torrc::{Finding, Kind, Source};

use super::flatten::Torrc;
use super::geoip;
use super::onion_files::KEY_FOLDER;

pub fn findings(torrc: &Torrc) -> Vec<Finding> {
    let mut findings = Vec::new();
    let has_policy = !torrc.in_force("MetricsPortPolicy").is_empty();
    for (index, entry) in torrc.entries.iter().enumerate() {
        let mut add = |kind, reason: String| {
            findings.push(Finding::about(Source::Torrc, index, entry, kind, &reason));
        };
        let (option, value) = (entry.option.as_deref().unwrap_or_default(), entry.given());
        if option.ends_with("Nodes") {
            countries(torrc, value).into_iter().for_each(|(kind, reason)| add(kind, reason));
        } else if option == "MetricsPort" && !has_policy && !["", "0"].contains(&value) {
            let fix = "add `MetricsPortPolicy accept 127.0.0.1`";
            add(Kind::SetAside, format!("without a policy, tor answers nobody there; {fix}"));
        } else if option == KEY_FOLDER {
            let files = fs::read_dir(torrc.resolve(value)).into_iter().flatten().flatten();
            for name in files.map(|file| file.file_name().to_string_lossy().to_lowercase()) {
                if name.contains(".auth") && !name.ends_with(".auth_private") {
                    add(
                        Kind::SetAside,
                        format!("{name:?} is not read; a key's name ends with .auth_private"),
                    );
                }
            }
        }
    }
    findings
}

/// What is amiss with the countries in a set of relays.
fn countries(torrc: &Torrc, set: &str) -> Vec<(Kind, String)> {
    let amiss = |item: &str| match item.strip_prefix('{').and_then(|it| it.split_once('}')) {
        Some((_, rest)) if !rest.is_empty() => Some((
            Kind::Refused,
            format!("tor reads only the first country of {item:?}; put commas between them"),
        )),
        Some((code, _)) => geoip::lacks_country(torrc, code).then(|| {
            (
                Kind::SetAside,
                format!("no address is in {item:?}; use a code of ISO 3166, such as {{gb}}"),
            )
        }),
        None => (item.len() == 2 && item.chars().all(|c| c.is_ascii_alphabetic())).then(|| {
            (Kind::SetAside, format!("tor takes {item:?} for a nickname; a country is {{{item}}}"))
        }),
    };
    set.split(',').map(str::trim).filter_map(amiss).collect()
}
