//! Roughtime's packets, and its messages: maps from tags to values, all little-endian.

use tunic_attest::Reader;

const MAGIC: &[u8] = b"ROUGHTIM";

pub type Tag = [u8; 4];

/// A message whose tags ascend and whose values lie inside it.
pub struct Message<'a>(Vec<(Tag, &'a [u8])>);

impl<'a> Message<'a> {
    pub fn in_packet(packet: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(packet.strip_prefix(MAGIC)?);
        (word(&mut reader)? == reader.0.len()).then(|| Self::parse(reader.0))?
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let count = word(&mut reader)?;
        let mut ends = Reader(reader.take(4 * count.checked_sub(1)?)?);
        let mut tags = Reader(reader.take(4 * count)?);
        let (values, mut start, mut pairs) = (reader.0, 0, Vec::new());
        while let Some(tag) = tags.array() {
            let end = word(&mut ends).unwrap_or(values.len());
            pairs.push((tag, values.get(start..end).filter(|_| end.is_multiple_of(4))?));
            start = end;
        }
        let ascending =
            pairs.is_sorted_by(|a, b| u32::from_le_bytes(a.0) < u32::from_le_bytes(b.0));
        ascending.then_some(Self(pairs))
    }

    pub fn get(&self, tag: &Tag) -> Option<&'a [u8]> {
        self.0.iter().find(|pair| pair.0 == *tag).map(|pair| pair.1)
    }

    pub fn array<const N: usize>(&self, tag: &Tag) -> Option<[u8; N]> {
        self.get(tag)?.try_into().ok()
    }
}

/// A packet of `pairs`, whose tags must ascend.
pub fn packet(pairs: &[(&Tag, &[u8])]) -> Vec<u8> {
    let word = |number: usize| (number as u32).to_le_bytes();
    let (mut offsets, mut tags, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (tag, value) in pairs {
        if !tags.is_empty() {
            offsets.extend(word(values.len()));
        }
        tags.extend_from_slice(*tag);
        values.extend_from_slice(value);
    }
    let message = [&word(pairs.len())[..], &offsets, &tags, &values].concat();
    [MAGIC, &word(message.len()), &message].concat()
}

fn word(reader: &mut Reader) -> Option<usize> {
    u32::from_le_bytes(reader.array()?).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_must_ascend_and_values_fill_whole_words() {
        let parses = |tags: [&Tag; 2], first: &[u8]| {
            Message::in_packet(&packet(&[(tags[0], first), (tags[1], &[0; 4])])).is_some()
        };
        assert!(parses([b"PATH", b"SREP"], &[0; 4]));
        assert!(!parses([b"SREP", b"PATH"], &[0; 4]));
        assert!(!parses([b"SREP", b"SREP"], &[0; 4]));
        assert!(!parses([b"PATH", b"SREP"], &[0; 5]));
    }
}
