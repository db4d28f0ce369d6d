//! What the program `tls` and its host must agree on. Nothing here does I/O.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tunic_attest::text::printable;
use tunic_attest::{Hex, Role};
use tunic_web_settings::Settings;

/// The name under which a policy lists its builds.
pub const PROGRAM: &str = Role::Tls.program();
/// Where its image has it.
pub const EXECUTABLE: &str = "bin/tunic-tls";

/// The [`Door`], in the node's folder.
pub const DOOR: &str = "input/door.json";
/// What a server reads in place of its private key.
pub const PLACEHOLDER: &str = "output/key.pem";
/// The chain in force and the placeholder, in one file.
pub const BUNDLE: &str = "output/server.pem";

/// A placeholder is a P-256 key with the node's public point. Its private number is this mark, and
/// then the token that admits a server to the node.
pub const MARK: &[u8; 8] = b"TunicKey";

/// Where the enclave calls `tunic run`, which passes each connection on to a server.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Door {
    /// On 127.0.0.1.
    pub port: u16,
    /// Tells the enclave from the host's other users.
    pub password: Hex<32>,
}

/// The names for the certificate request, which are all that this role's `web.toml` holds.
pub fn names(file: &[u8]) -> Result<Vec<String>> {
    let table = str::from_utf8(file).ok().and_then(|text| text.parse::<toml::Table>().ok());
    if let Some(other) = table.iter().flatten().map(|(key, _)| key).find(|key| *key != "names") {
        let other = printable(other, 80);
        bail!("the role tls takes only names; remove {other}, which is for your server to decide");
    }
    // A web node's parser judges the names, and insists on something to serve.
    let settings = Settings::parse(&[file, b"\nfiles = '.'"].concat());
    Ok(settings.context("write it as: names = [\"example.org\"]")?.names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_are_names_and_nothing_else() {
        assert_eq!(names(b"\xef\xbb\xbfnames = ['Example.org']\r\n# x").unwrap(), ["example.org"]);
        for (file, cause) in [
            ("names = ['a.org']\nhttp = '127.0.0.1:80'", "remove http"),
            ("names = ['a b']", "is not a domain name"),
            ("", "missing field `names`"),
        ] {
            let error = format!("{:#}", names(file.as_bytes()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
