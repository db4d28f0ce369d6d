//! `web.toml`: the few things that an operator decides.
//!
//! Nothing here does I/O, so the host runs the same code to say in advance what will happen.

pub mod configuration;
mod media_types;
pub mod paths;
pub mod tls;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize, Serializer};
use tunic_attest::text::printable;

use crate::tls::EVIDENCE_NAME;

pub use configuration::lighttpd_conf;

/// Where its image has the web server.
pub const EXECUTABLE: &str = "bin/lighttpd";

/// As many as Let's Encrypt puts in one certificate.
const MAX_NAMES: usize = 100;
const MAX_LISTENERS: usize = 16;
const MAX_PROTOCOLS: usize = 16;
/// As long as lighttpd takes.
const MAX_SOCKET_PATH: usize = 105;
/// Each can take three of the manifest's 65,535 descriptors.
const MAX_CONNECTIONS: i64 = 20_000;
/// The longest that lighttpd can wait.
const MAX_IDLE_SECONDS: i64 = 65_535;

/// Whether visitors may have the file with this path in a site. Names such as `.git` and `.env`
/// are not for them, and neither is `..`.
pub fn is_public(name: &Path) -> bool {
    name.iter().all(|part| !part.as_bytes().starts_with(b".") || part == ".well-known")
}

/// What is behind the TLS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    /// The files in this folder of the host. The enclave never uses the path.
    Files(PathBuf),
    /// An HTTP server.
    Http(BackEnd),
    /// Any server, which gets the decrypted stream.
    Tcp(BackEnd),
}

/// Where a server outside listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BackEnd {
    /// At a TCP port.
    Ip(SocketAddr),
    /// At the Unix socket with this absolute path on the host.
    Unix(String),
}

impl fmt::Display for BackEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{path}"),
        }
    }
}

impl Serialize for BackEnd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A `web.toml` that has passed every check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Settings {
    /// Domain names and addresses for the certificate, in lower case. Never empty.
    pub names: Vec<String>,
    /// Where it takes connections. Never empty.
    pub listen: Vec<SocketAddr>,
    /// What it serves.
    #[serde(flatten)]
    pub service: Service,
    /// The protocols of a `tcp` back end, the preferred one first. Each has 1 to 255 bytes.
    pub alpn: Vec<String>,
    /// Further clients wait.
    pub max_connections: u16,
    /// How long either side may be silent.
    pub idle_seconds: u16,
    /// How long a stop waits for open connections.
    pub drain_seconds: u16,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    names: Vec<String>,
    listen: Option<Vec<String>>,
    files: Option<PathBuf>,
    http: Option<String>,
    tcp: Option<String>,
    alpn: Option<Vec<String>>,
    max_connections: Option<i64>,
    idle_seconds: Option<i64>,
    drain_seconds: Option<i64>,
}

impl Settings {
    /// The most that a `web.toml` may weigh.
    pub const MAX_LEN: usize = 64 << 10;

    /// Reads and checks a `web.toml`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() <= Self::MAX_LEN, "it is larger than {} bytes", Self::MAX_LEN);
        let text = std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.context("it is not UTF-8 text; save it as that")?;
        let file: File = toml::from_str(text).map_err(|error| located(text, &error))?;

        let names = each_once("names", &file.names, MAX_NAMES, name)?;
        let listen = match &file.listen {
            Some(listen) => each_once("listen", listen, MAX_LISTENERS, address)?,
            None => vec![(Ipv4Addr::UNSPECIFIED, 443).into()],
        };
        let service = match (file.files, file.http, file.tcp) {
            (Some(folder), None, None) if folder.as_os_str().is_empty() => bail!("files is empty"),
            (Some(folder), None, None) => Service::Files(folder),
            (None, Some(http), None) => Service::Http(back_end(&http, &listen).context("http")?),
            (None, None, Some(tcp)) => Service::Tcp(back_end(&tcp, &listen).context("tcp")?),
            _ => bail!("say what to serve with exactly one of files, http and tcp"),
        };
        let is_stream = matches!(service, Service::Tcp(_));
        let alpn = match file.alpn.filter(|given| !given.is_empty()) {
            Some(given) if is_stream => each_once("alpn", &given, MAX_PROTOCOLS, protocol)?,
            Some(_) => bail!("alpn goes only with tcp; files and http choose their own protocols"),
            None => Vec::new(),
        };
        // A stream may flow one way for long, and its back end hangs up on an idle one.
        let idle = if is_stream { MAX_IDLE_SECONDS } else { 360 };
        Ok(Self {
            names,
            listen,
            service,
            alpn,
            max_connections: number(
                "max_connections",
                file.max_connections,
                4096,
                MAX_CONNECTIONS,
            )?,
            idle_seconds: number("idle_seconds", file.idle_seconds, idle, MAX_IDLE_SECONDS)?,
            drain_seconds: number("drain_seconds", file.drain_seconds, 30, 3600)?,
        })
    }

    /// Fails unless a server that runs under `running` can change to these settings. lighttpd
    /// would have to end its connections to read a new configuration.
    pub fn may_replace(&self, running: &Self) -> Result<()> {
        ensure!(
            lighttpd_conf(self) == lighttpd_conf(running) && self.alpn == running.alpn,
            "a running server can change only its names and the folder of its files; restart it"
        );
        Ok(())
    }
}

fn each_once<T: PartialEq>(
    key: &'static str,
    given: &[String],
    most: usize,
    parse: fn(&str) -> Result<T>,
) -> Result<Vec<T>> {
    ensure!((1..=most).contains(&given.len()), "{key} needs 1 to {most} entries");
    let mut parsed = Vec::new();
    for text in given {
        let item = parse(text).context(key)?;
        ensure!(!parsed.contains(&item), "{key} has {} twice", quoted(text));
        parsed.push(item);
    }
    Ok(parsed)
}

fn name(text: &str) -> Result<String> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.to_string());
    }
    let name = text.to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    let mut labels = name.strip_prefix("*.").unwrap_or(&name).split('.');
    let is_numeric = |label: &str| label.bytes().all(|byte| byte.is_ascii_digit());
    ensure!(
        name.len() <= 253
            && labels.clone().all(is_label)
            && !labels.next_back().is_some_and(is_numeric),
        "{} is not a domain name or an IP address; write it as example.org or *.example.org, \
         and an international name in its xn-- form",
        quoted(text)
    );
    ensure!(name != EVIDENCE_NAME, "{EVIDENCE_NAME} is kept for the evidence");
    Ok(name)
}

fn protocol(text: &str) -> Result<String> {
    ensure!(
        (1..=255).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_graphic() && b != b','),
        "{} is not one protocol's name; write them as [\"h2\", \"http/1.1\"]",
        quoted(text)
    );
    Ok(text.into())
}

fn address(text: &str) -> Result<SocketAddr> {
    let address = match text.split_once(':') {
        Some((host, port)) if host.eq_ignore_ascii_case("localhost") => {
            port.parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into())
        }
        _ => text.parse::<SocketAddr>().ok(),
    };
    address.filter(|address| address.port() != 0 && !text.contains('%')).with_context(|| {
        format!(
            "{} is not an IP address and a port, as in 127.0.0.1:8080, localhost:8080 or [::]:443",
            quoted(text)
        )
    })
}

fn socket_path(path: &str) -> Result<String> {
    let is_plain = !path.contains(|it: char| it.is_control() || it == '"' || it == '\\');
    ensure!(
        path.starts_with('/') && path.len() <= MAX_SOCKET_PATH && is_plain,
        "{} is not a socket's path; give an absolute one of up to {MAX_SOCKET_PATH} bytes, with \
         no quote or backslash, as in unix:/run/app.sock",
        quoted(path)
    );
    Ok(path.into())
}

fn back_end(text: &str, listen: &[SocketAddr]) -> Result<BackEnd> {
    if let Some(path) = text.strip_prefix("unix:").or(text.starts_with('/').then_some(text)) {
        return socket_path(path).map(BackEnd::Unix);
    }
    let to = address(text)?;
    ensure!(!to.ip().is_unspecified(), "{to} is no server's address; try 127.0.0.1");
    let is_ours = |own: &SocketAddr| {
        let is_any = own.ip().is_unspecified() && own.is_ipv4() == to.is_ipv4();
        own.port() == to.port() && (own.ip() == to.ip() || (is_any && to.ip().is_loopback()))
    };
    ensure!(!listen.iter().any(is_ours), "{to} is where this server itself listens");
    Ok(BackEnd::Ip(to))
}

fn number(key: &str, given: Option<i64>, default: i64, most: i64) -> Result<u16> {
    let value = given.unwrap_or(default);
    ensure!((1..=most).contains(&value), "{key} is {value}; it must be from 1 to {most}");
    Ok(value.try_into()?)
}

/// The parser's own message would show the whole line, however long.
fn located(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let number = before.matches('\n').count();
    let line = quoted(text.lines().nth(number).unwrap_or_default());
    anyhow!("line {}, {line}: {}", number + 1, printable(error.message(), 300))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text, 80))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(lines: &str) -> Result<Settings> {
        Settings::parse(format!("names = ['Example.org']\n{lines}").as_bytes())
    }

    #[test]
    fn names_and_a_service_are_enough() {
        let settings = parse("http = '[::1]:80'").unwrap();
        assert_eq!(settings.names, ["example.org"]);
        assert_eq!(settings.listen, ["0.0.0.0:443".parse().unwrap()]);
        assert_eq!(settings.service, Service::Http(BackEnd::Ip("[::1]:80".parse().unwrap())));
    }

    #[test]
    fn a_back_end_may_be_localhost_or_a_socket() {
        assert_eq!(parse("tcp = 'LocalHost:80'").unwrap(), parse("tcp = '127.0.0.1:80'").unwrap());
        for given in ["unix:/run/an app.sock", "/run/an app.sock"] {
            let service = parse(&format!("http = '{given}'")).unwrap().service;
            assert_eq!(service, Service::Http(BackEnd::Unix("/run/an app.sock".into())));
        }
    }

    #[test]
    fn other_protocols_need_a_restart() {
        let with = |alpn: &str| parse(&format!("tcp = '[::1]:80'\nalpn = [{alpn}]")).unwrap();
        with("'h2'").may_replace(&with("'h2'")).unwrap();
        with("'h2'").may_replace(&with("")).unwrap_err();
    }

    #[test]
    fn a_stream_is_left_to_its_back_ends_patience() {
        assert_eq!(parse("tcp = '[::1]:80'").unwrap().idle_seconds, u16::MAX);
    }

    #[test]
    fn a_file_from_windows_is_the_same_file() {
        let saved = Settings::parse(b"\xef\xbb\xbfnames = ['example.org']\r\nfiles = 'www'");
        assert_eq!(saved.unwrap(), parse("files = 'www'\n").unwrap());
    }

    #[test]
    fn each_mistake_is_named() {
        for (lines, said) in [
            ("", "exactly one of"),
            ("files = 'a'\ntcp = '127.0.0.1:1'", "exactly one of"),
            ("files = ''", "files is empty"),
            ("files = 'a'\ninclude_shell = 'id'", "unknown field `include_shell`"),
            ("http = 'app:80'", "http: \"app:80\" is not an IP address and a port"),
            ("http = 'localhost:443'", "itself listens"),
            ("http = 'unix:app.sock'", "not a socket's path"),
            ("http = 'unix:/a\", \"bin-path\" => \"/b'", "not a socket's path"),
            ("http = 'unix:/a\\'", "not a socket's path"),
            ("http = \"unix:/a\\u0000\"", "not a socket's path"),
            (&format!("http = '/{}'", "a".repeat(MAX_SOCKET_PATH)), "up to 105 bytes"),
            ("http = '[::1]:80'\nalpn = ['h2']", "only with tcp"),
            ("tcp = '[::1]:80'\nalpn = ['h2,http/1.1']", "not one protocol's name"),
            ("tcp = '[::1]:80'\nalpn = ['']", "not one protocol's name"),
            (&format!("tcp = '[::1]:80'\nalpn = ['{}']", "a".repeat(256)), "not one protocol"),
            ("http = '127.0.0.1:80\", \"x-sendfile\" => \"enable'", "is not an IP address"),
            ("tcp = '0.0.0.0:80'", "no server's address"),
            ("tcp = '127.0.0.1:443'", "itself listens"),
            ("files = 'a'\nlisten = []", "listen needs 1 to 16"),
            ("files = 'a'\nlisten = ['127.0.0.1:0']", "is not an IP address"),
            ("files = 'a'\nlisten = ['[fe80::1%2]:443']", "is not an IP address"),
            ("files = 'a'\nlisten = ['[::]:1', '[0::]:1']", "twice"),
            ("files = 'a'\nmax_connections = 20001", "from 1 to 20000"),
            ("files = 'a'\nidle_seconds = -1", "from 1 to 65535"),
            ("files = 'a'\ndrain_seconds = 0", "from 1 to 3600"),
            (&format!("files = 'a'\n{}", "#".repeat(Settings::MAX_LEN)), "larger than 65536"),
        ] {
            let error = format!("{:#}", parse(lines).unwrap_err());
            assert!(error.contains(said), "{lines}: {error}");
        }
    }

    #[test]
    fn only_domain_names_and_addresses_are_names() {
        for good in ["a", "*.example.org", "xn--bcher-kva.example", "192.0.2.1", "2001:db8::1"] {
            assert_eq!(name(good).unwrap(), good);
        }
        let long = "a".repeat(64);
        for bad in ["", "*", "a.*.b", "a..b", "a.", "-a", "a,URI:b", "bücher", "1.2.3", &long] {
            assert!(name(bad).is_err(), "{bad}");
        }
        assert!(name(&EVIDENCE_NAME.to_uppercase()).is_err());
        assert!(name(&("a.".repeat(126) + "a")).is_ok());
        assert!(name(&("a.".repeat(126) + "aa")).is_err());
    }

    proptest! {
        #[test]
        fn no_text_of_the_operator_reaches_lighttpd(folder in "[^\\x00]+", name in "[a-z]{1,63}") {
            let folder = toml::Value::from(folder);
            let chosen = format!("names = ['{name}']\nfiles = {folder}");
            let chosen = Settings::parse(chosen.as_bytes()).unwrap();
            chosen.may_replace(&parse("files = 'a'").unwrap()).unwrap();
        }
    }
}
