//! The web server's key and certificates, and the hooks in `preload` that join them to lighttpd.
//!
//! A hostile host can:
//! - Write any `web.toml`. Only checked addresses and numbers pass into lighttpd's configuration.
//! - Offer any chain. It is parsed, checked against the key, and encoded anew.
//! - Ask for any names. It could have a CA certify them for a key of its own just as well, which
//!   is why a verifier asks for evidence.
//! - Read the log. Of lighttpd's messages only the place in its source comes out.

mod bounds;
pub mod gauge;
pub mod headers;
pub mod log;
// A test program that held these symbols would replace its own C library.
#[cfg(not(test))]
mod preload;
mod program;
mod server;

pub use bounds::Bounds;
pub use program::WebProgram;
pub use server::Server;
use tunic_web_certificates::certificate;

/// The host's clock, in seconds since 1970. The node asks the trusted one where a policy says so.
pub fn now() -> u64 {
    let elapsed = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_secs())
}
