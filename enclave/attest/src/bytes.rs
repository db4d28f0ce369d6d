//! Fixed-size byte strings, and a cursor for parsing untrusted ones.

use std::fmt;
use std::str::FromStr;

/// `N` public bytes, written as hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hex<const N: usize>(pub [u8; N]);

/// Text that is not the right number of hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {0} hexadecimal digits")]
pub struct HexError(usize);

/// Has serde write a type by its `Display`, and read it by its `FromStr`.
macro_rules! serde_as_text {
    ($type:ty $(, const $len:ident)?) => {
        impl<$(const $len: usize)?> serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de, $(const $len: usize)?> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Has a wrapper of a byte array written and read as hexadecimal, in text and by serde.
macro_rules! hexadecimal {
    ($type:ty $(, const $len:ident)?) => {
        impl<$(const $len: usize)?> fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }

        impl<$(const $len: usize)?> fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl<$(const $len: usize)?> FromStr for $type {
            type Err = HexError;

            fn from_str(text: &str) -> Result<Self, HexError> {
                let mut value = Self([0; _]);
                hex::decode_to_slice(text, &mut value.0).map_err(|_| HexError(2 * value.0.len()))?;
                Ok(value)
            }
        }

        serde_as_text!($type $(, const $len)?);
    };
}

hexadecimal!(Hex<N>, const N);

/// Declares types like [`Hex`], none of which passes for another.
macro_rules! distinct {
    ($($(#[$doc:meta])+ $name:ident([u8; $len:literal]);)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $len]);
        hexadecimal!($name);
    )+};
}

distinct! {
    /// MRENCLAVE: the hash of an enclave's initial contents.
    Measurement([u8; 32]);
    /// The digest of a policy's first key set and threshold.
    PolicyRoot([u8; 32]);
    /// Names one machine, with all its sockets and guests, until SGX is reset in its BIOS.
    CpuId([u8; 20]);
    /// A public key that checks signatures.
    Ed25519Key([u8; 32]);
    /// A public key for Diffie-Hellman.
    X25519Key([u8; 32]);
}

/// Holds the bytes not yet read. Reading past the end gives `None`.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// The next `len` bytes.
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let (head, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(head)
    }

    /// The next `N` bytes.
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    /// The next byte.
    pub fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    /// A 16-bit number in network order.
    pub fn be16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    /// A 16-bit length in network order, then that many bytes.
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let len = self.be16()?;
        self.take(len.into())
    }
}
