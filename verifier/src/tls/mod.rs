//! TLS servers as `verify` meets them: their addresses, handshakes and certificates.

mod certificate;
pub mod ratls;
mod server;
mod session;

pub use certificate::Certificate;
pub use server::Server;
pub use session::probe;
pub(crate) use session::{Bounded, client};
