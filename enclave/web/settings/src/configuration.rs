//! lighttpd's configuration. All of it is fixed text, addresses and numbers. A socket's path is
//! an address, and has nothing that could end a string.

use std::net::SocketAddr;

use crate::paths::SITE;
use crate::{BackEnd, MAX_IDLE_SECONDS, Service, Settings, media_types};

/// The configuration's file, in the node's folder.
pub const FILE: &str = "work/lighttpd.conf";
/// lighttpd demands a key and a certificate in a file. It gets a pair that no client sees.
pub const PLACEHOLDER: &str = "work/lighttpd.pem";
/// Where lighttpd puts bodies that wait for a slow peer. Under Gramine it is enclave memory.
pub const UPLOADS: &str = "work/uploads";

/// The most that a request's line and headers may weigh: 16 KB of headers, and a long target.
pub const MAX_HEADERS_LEN: u16 = 20 << 10;

/// All that the manifest allows. lighttpd keeps a file open for some seconds after it has served
/// it, so few connections can take many descriptors.
const MAX_FDS: u16 = 65_535;

/// Leaves the meaning of a target to the back end. Normalising itself stays on, because it is what
/// escapes a bare CR or NUL: lighttpd 1.4.69 finds those in a target, but fails to refuse them.
const FAITHFUL_PARSING: &str = r#"server.http-parseopts = (
  "url-normalize-unreserved" => "enable",
  "url-ctrls-reject" => "disable",
  "url-invalid-utf8-reject" => "disable",
  "url-path-2f-decode" => "disable",
  "url-path-dotseg-remove" => "disable"
)
"#;

/// The configuration for `settings`. Its paths start at the working directory.
pub fn lighttpd_conf(settings: &Settings) -> String {
    let Settings { max_connections, idle_seconds, drain_seconds, .. } = settings;
    let listeners: String = settings.listen.iter().enumerate().map(listener).collect();
    let service = service(&settings.service, *idle_seconds);
    format!(
        r#"server.compat-module-load = "disable"
server.modules = ("mod_openssl")
server.tag = "lighttpd"
server.max-connections = {max_connections}
server.max-fds = {MAX_FDS}
server.max-request-field-size = {MAX_HEADERS_LEN}
server.max-read-idle = {idle_seconds}
server.max-write-idle = {idle_seconds}
server.upload-dirs = (var.CWD + "/{UPLOADS}")
# A file takes memory until all of it is sent.
server.upload-temp-file-size = 32768
# The socket layer has no splice. The host must not be able to cause a restart.
server.feature-flags = (
  "chunkqueue.splice" => "disable",
  "server.clock-jump-restart" => 0,
  "server.graceful-shutdown-timeout" => {drain_seconds}
)
ssl.engine = "enable"
ssl.pemfile = var.CWD + "/{PLACEHOLDER}"
# By default lighttpd would hand each session's keys to the kernel, and let any client make it
# work in an 8192-bit group.
ssl.openssl.ssl-conf-cmd = (
  "Options" => "-KTLS",
  "MinProtocol" => "TLSv1.2",
  "Groups" => "X25519:P-256:X448:P-521:P-384",
  "CipherString" => "ECDHE+AESGCM:ECDHE+CHACHA20"
)
{service}{listeners}"#
    )
}

/// The enclave's last lines. The rest also suits a lighttpd without our library.
pub fn own_lines(settings: &Settings) -> String {
    // Only so does the module see a request that lighttpd has refused. It never serves this path.
    let is_proxy = matches!(settings.service, Service::Http(_));
    let handler = if is_proxy { "server.error-handler = \"/\"\n" } else { "" };
    format!("server.modules += (\"mod_tunic\")\n{handler}")
}

fn listener((number, address): (usize, &SocketAddr)) -> String {
    match number {
        0 => {
            let (ip, port) = (address.ip(), address.port());
            let host = if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
            format!("server.bind = \"{host}\"\nserver.port = {port}\n")
        }
        _ => format!("$SERVER[\"socket\"] == \"{address}\" {{ ssl.engine = \"enable\" }}\n"),
    }
}

fn service(service: &Service, idle_seconds: u16) -> String {
    // Without mod_staticfile nothing serves a file. Streaming keeps bodies out of memory, but not
    // those of HTTP/2: lighttpd takes them however slow the back end is.
    let proxy = |module: &str, to: &BackEnd| {
        let back_end = back_end(module, to, 0);
        format!(
            r#"server.modules += ("mod_{module}")
server.document-root = "/nonexistent"
server.feature-flags += ("server.h2proto" => "disable")
server.stream-request-body = 2
server.stream-response-body = 2
{back_end}
"#
        )
    };
    match service {
        Service::Files(_) => format!(
            r#"server.modules += ("mod_indexfile", "mod_staticfile")
server.document-root = var.CWD + "/{SITE}"
server.max-request-size = 1
index-file.names = ("index.html")
mimetype.assign = (
{})
"#,
            media_types::assignments()
        ),
        Service::Http(to) => {
            // lighttpd times each direction alone. On a WebSocket one may be silent all along, as
            // is the back end during an upload.
            let (always, timed) = (proxy("proxy", to), back_end("proxy", to, idle_seconds));
            format!(
                r#"{always}{FAITHFUL_PARSING}proxy.header = ("upgrade" => "enable")
$REQUEST_HEADER["Upgrade"] != "" {{
  server.max-read-idle = {MAX_IDLE_SECONDS}
  server.max-write-idle = {MAX_IDLE_SECONDS}
}} else $HTTP["request-method"] == "GET" {{
  {timed}
}}
"#
            )
        }
        Service::Tcp(to) => proxy("sockproxy", to),
    }
}

/// A `read_timeout` of 0 is none.
fn back_end(module: &str, to: &BackEnd, read_timeout: u16) -> String {
    let address = match to {
        BackEnd::Ip(ip) => format!(r#""host" => "{}", "port" => {}"#, ip.ip(), ip.port()),
        BackEnd::Unix(path) => format!(r#""socket" => "{path}""#),
    };
    let options = format!(r#""read-timeout" => {read_timeout}, "x-sendfile" => "disable""#);
    format!(r#"{module}.server = ("" => (({address}, {options})))"#)
}
