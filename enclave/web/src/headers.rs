//! Which of a client's headers reach the back end.
//!
//! A back end believes what its proxy says of the client. A hostile client can:
//! - Say it too. No such header passes, and lighttpd then writes its own.
//! - Spell it another way. CGI and its heirs read `x_real.ip` as `X-Real-IP`, and so do we.
//! - Put it in a trailer, or name lighttpd's own in `Connection`. lighttpd passes on neither.
//! - Hide a second request in a body that the back end leaves unread. lighttpd says
//!   `Connection: close`, but adds `te` or `upgrade` for those headers, and some back ends then
//!   overlook the `close`. So no request with a body has either.
//! - Upgrade to HTTP/2 or TLS, and send requests that lighttpd never sees. Only WebSocket passes.

/// Parts of names that proxies use for a client's address, and for what it has asked for.
const PROXY_WORDS: [&str; 6] =
    ["forwarded", "real-ip", "client-ip", "clientip", "connecting-ip", "remote-addr"];

/// Whole names of that kind.
const PROXY_NAMES: [&str; 11] = [
    "front-end-https",
    "x-envoy-external-address",
    "x-host",
    "x-original-host",
    "x-original-uri",
    "x-original-url",
    "x-originating-ip",
    "x-remote-ip",
    "x-rewrite-url",
    "x-scheme",
    "x-url-scheme",
];

/// Whether a header of a request goes on.
pub fn passes(name: &[u8], value: &[u8], has_body: bool) -> bool {
    let fold = |byte: &u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte.to_ascii_lowercase()),
        false => '-',
    };
    match name.iter().map(fold).collect::<String>().as_str() {
        "te" => false,
        "upgrade" => !has_body && value.eq_ignore_ascii_case(b"websocket"),
        // Spelt otherwise, it could end the body elsewhere for the back end than for lighttpd.
        plain @ ("content-length" | "transfer-encoding") => {
            name.eq_ignore_ascii_case(plain.as_bytes())
        }
        plain => !PROXY_NAMES.contains(&plain) && !PROXY_WORDS.iter().any(|it| plain.contains(it)),
    }
}
