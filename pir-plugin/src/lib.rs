//! An HSDir's descriptors, stored so that a lookup does not show which one it asks for.
//!
//! The host of an enclave sees its branches and the addresses that it touches. Here neither
//! depends on the key of a lookup, nor on whether a descriptor has that key, nor on that
//! descriptor's length. Uploads, expiry and eviction are public, and lookups have no effect on
//! them. `pir-plugin/README.md` has the whole argument.
//!
//! ```
//! use tunic_pir_plugin::{Store, Tuning, Upload, decode_reply};
//!
//! let store = Store::new(Tuning::default(), 256 << 20);
//! let upload = Upload { key: [7; 32], revision: 1, lifetime: 10_800, descriptor: b"hs-descriptor 3" };
//! assert!(store.insert(upload, 1_700_000_000).is_some());
//!
//! let replies = store.lookup(&[[7; 32], [8; 32]]);
//! assert_eq!(replies[0].as_bytes().len(), replies[1].as_bytes().len());
//! assert_eq!(decode_reply(replies[0].as_bytes()), Some(upload.descriptor));
//! assert_eq!(decode_reply(replies[1].as_bytes()), Some(&b""[..]));
//! ```

#![deny(unsafe_code)]

mod catalog;
#[allow(unsafe_code)]
mod cpu;
pub mod oram;
mod record;
pub mod scan;
pub mod secret;
mod store;
mod stripe;

pub use catalog::{Upload, Usage};
pub use cpu::Kernel;
pub use record::{BLOCK_LEN, Block, MAX_DESCRIPTOR_LEN, REPLY_LEN, Reply, decode_reply};
pub use store::{MAX_BATCH, Store};
pub use stripe::Tuning;

/// An onion service's blinded public key.
pub type Key = [u8; 32];

/// A map that lookups pass over from end to end, and that uploads change in the open. The rows lie
/// close together, in an order that follows from the public changes alone. Only a public key may
/// be hashed, so a lookup never calls `get`.
pub type Rows<T> = indexmap::IndexMap<Key, T>;
