//! Just enough DER to write certificates and revocation lists. Nothing here parses.

use crate::text::utc;

pub const BOOLEAN: u8 = 0x01;
pub const OCTET_STRING: u8 = 0x04;
pub const ENUMERATED: u8 = 0x0a;
pub const UTF8_STRING: u8 = 0x0c;
pub const SET: u8 = 0x31;

pub fn value(tag: u8, content: &[u8]) -> Vec<u8> {
    let len = content.len().to_be_bytes();
    let digits = significant(&len);
    let long_form: &[u8] = if content.len() < 0x80 { &[] } else { &[0x80 | digits.len() as u8] };
    [&[tag], long_form, digits, content].concat()
}

pub fn sequence(items: &[Vec<u8>]) -> Vec<u8> {
    value(0x30, &items.concat())
}

pub fn explicit(number: u8, item: &[u8]) -> Vec<u8> {
    value(0xa0 | number, item)
}

/// An INTEGER from an unsigned big-endian number.
pub fn integer(number: &[u8]) -> Vec<u8> {
    let digits = significant(number);
    let sign: &[u8] = if digits[0] < 0x80 { &[] } else { &[0] };
    value(0x02, &[sign, digits].concat())
}

pub fn bit_string(unused_bits: u8, bytes: &[u8]) -> Vec<u8> {
    value(0x03, &[&[unused_bits], bytes].concat())
}

pub fn oid(arcs: &[u32]) -> Vec<u8> {
    let mut content = Vec::new();
    for arc in [arcs[0] * 40 + arcs[1]].iter().chain(&arcs[2..]) {
        let high_groups = [28, 21, 14, 7].map(|shift| arc >> shift);
        content
            .extend(high_groups.iter().filter(|&&bits| bits != 0).map(|&bits| bits as u8 | 0x80));
        content.push(*arc as u8 & 0x7f);
    }
    value(0x06, &content)
}

/// UTCTime before 2050 and GeneralizedTime from then on, as X.509 demands.
pub fn time(time: u64) -> Vec<u8> {
    let text = utc(time).replace(['-', ':', 'T'], "");
    if text.as_str() < "2050" {
        value(0x17, &text.as_bytes()[2..])
    } else {
        value(0x18, text.as_bytes())
    }
}

/// A number without its leading zero bytes, but at least one byte long.
fn significant(number: &[u8]) -> &[u8] {
    &number[number.iter().position(|&byte| byte != 0).unwrap_or(number.len() - 1)..]
}
