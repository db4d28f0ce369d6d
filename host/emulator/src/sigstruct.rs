//! EINIT's checks of a SIGSTRUCT.

use std::ops::Range;

use openssl::bn::BigNum;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::sha::sha256;
use openssl::sign::Verifier;

use crate::enclave::{FLAG_INIT, Identity};
use crate::tracee::number;

const HEADER: [u8; 16] = [6, 0, 0, 0, 0xe1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0];
const HEADER2: [u8; 16] = [1, 1, 0, 0, 0x60, 0, 0, 0, 0x60, 0, 0, 0, 1, 0, 0, 0];
const EXPONENT: u32 = 3;
const MODULUS: Range<usize> = 128..512;
const SIGNATURE: Range<usize> = 516..900;

pub struct Sigstruct(pub [u8; 1808]);

impl Sigstruct {
    /// Completes the identity of an enclave that this signs, or names EINIT's error.
    pub fn admit(&self, enclave: Identity) -> Result<Identity, &'static str> {
        let field = |at: usize, len: usize| number(&self.0[at..at + len]);
        let differs = |value: u64, at, mask, len| (value ^ field(at, len)) & field(mask, len) != 0;
        if self.0[..16] != HEADER
            || self.0[24..40] != HEADER2
            || field(512, 4) != u64::from(EXPONENT)
        {
            return Err("SGX_INVALID_SIG_STRUCT");
        }
        if !self.is_signed().unwrap_or(false) {
            return Err("SGX_INVALID_SIGNATURE");
        }
        if self.0[960..992] != enclave.mrenclave {
            return Err("SGX_INVALID_MEASUREMENT");
        }
        if differs(enclave.flags, 928, 944, 8)
            || differs(enclave.xfrm, 936, 952, 8)
            || differs(enclave.misc.into(), 900, 904, 4)
        {
            return Err("SGX_INVALID_ATTRIBUTE");
        }
        Ok(Identity {
            flags: enclave.flags | FLAG_INIT,
            mrsigner: sha256(&self.0[MODULUS]),
            product: field(1024, 2) as u16,
            svn: field(1026, 2) as u16,
            ..enclave
        })
    }

    /// RSA-3072 with PKCS #1 v1.5. The CPU computes it by way of Q1 and Q2, so they count too.
    fn is_signed(&self) -> Result<bool, ErrorStack> {
        let big_endian = |at: Range<usize>| self.0[at].iter().rev().copied().collect::<Vec<_>>();
        let big = |at| BigNum::from_slice(&big_endian(at));
        let (modulus, signature) = (big(MODULUS)?, big(SIGNATURE)?);
        let rsa = Rsa::from_public_components(big(MODULUS)?, BigNum::from_u32(EXPONENT)?)?;
        let key = PKey::from_rsa(rsa)?;
        let signed = [&self.0[..128], &self.0[900..1028]].concat();
        let mut verifier = Verifier::new(MessageDigest::sha256(), &key)?;
        let square = &signature * &signature;
        Ok(verifier.verify_oneshot(&big_endian(SIGNATURE), &signed)?
            && big(1040..1424)? == &square / &modulus
            && big(1424..1808)? == &(&(&square % &modulus) * &signature) / &modulus)
    }
}
