//! The web server's settings, key and certificates. `preload` joins them to lighttpd.
//!
//! A hostile host can:
//! - Write any `web.toml`. Only addresses and numbers pass from it into lighttpd's configuration.
//! - Offer any chain. It is parsed, checked against the key, and encoded anew.
//! - Ask for any names. It could have a CA certify them for a key of its own just as well, which
//!   is why a verifier asks for evidence.
//! - Read the log. Of lighttpd's messages only the place in its source comes out.

mod bounds;
mod certificate;
mod chain;
mod configuration;
pub mod headers;
pub mod log;
pub mod memory;
mod server;
mod settings;

pub use bounds::{Bounds, is_public};
pub use configuration::lighttpd_conf;
pub use server::Server;
pub use settings::{Service, Settings};

/// The host's clock, in seconds since 1970. The node asks the trusted one where a policy says so.
pub fn now() -> u64 {
    let elapsed = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_secs())
}
