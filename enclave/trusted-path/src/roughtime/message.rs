//! Roughtime's packets, and its messages: maps from tags to values, all little-endian.

use tunic_attest::Reader;

use crate::PathFault;

const MAGIC: &[u8] = b"ROUGHTIM";
pub const MALFORMED: PathFault = PathFault::Roughtime("is malformed");

type Tag = [u8; 4];

/// A message whose tags ascend and whose values lie inside it.
pub struct Message<'a>(Vec<(Tag, &'a [u8])>);

impl<'a> Message<'a> {
    pub fn in_packet(packet: &'a [u8]) -> Result<Self, PathFault> {
        let mut reader = Reader(packet.strip_prefix(MAGIC).ok_or(MALFORMED)?);
        if word(&mut reader) == Some(reader.0.len()) {
            Self::parse(reader.0)
        } else {
            Err(MALFORMED)
        }
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self, PathFault> {
        pairs(Reader(bytes)).map(Self).ok_or(MALFORMED)
    }

    pub fn get(&self, tag: &Tag) -> Result<&'a [u8], PathFault> {
        self.0.iter().find(|pair| pair.0 == *tag).map(|pair| pair.1).ok_or(MALFORMED)
    }

    pub fn array<const N: usize>(&self, tag: &Tag) -> Result<[u8; N], PathFault> {
        self.get(tag)?.try_into().map_err(|_| MALFORMED)
    }
}

fn pairs(mut reader: Reader<'_>) -> Option<Vec<(Tag, &[u8])>> {
    let count = word(&mut reader)?;
    let mut ends = Reader(reader.take(4 * count.checked_sub(1)?)?);
    let mut tags = Reader(reader.take(4 * count)?);
    let (values, mut start, mut pairs) = (reader.0, 0, Vec::new());
    while let Some(tag) = tags.array() {
        let end = word(&mut ends).unwrap_or(values.len());
        pairs.push((tag, values.get(start..end).filter(|_| end.is_multiple_of(4))?));
        start = end;
    }
    pairs.is_sorted_by(|a, b| u32::from_le_bytes(a.0) < u32::from_le_bytes(b.0)).then_some(pairs)
}

/// The one packet that we send. Its `TYPE` is 0, and `ZZZZ` brings its message to 1,024 bytes, as
/// servers ignore shorter ones.
pub fn request(versions: [u32; 2], server: &[u8; 32], nonce: &[u8; 32]) -> Vec<u8> {
    // The message's length, the number of tags, and where each value but the first starts.
    let head = [1024, 5, 8, 40, 72, 76].map(u32::to_le_bytes);
    let (tags, versions) = (b"VER\0SRV\0NONCTYPEZZZZ", versions.map(u32::to_le_bytes));
    [MAGIC, head.as_flattened(), tags, versions.as_flattened(), server, nonce, &[0; 912]].concat()
}

fn word(reader: &mut Reader) -> Option<usize> {
    u32::from_le_bytes(reader.array()?).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_must_ascend_and_values_fill_whole_words() {
        let parses = |tags: &[u8; 8], first_len: u8| {
            let values = vec![0; usize::from(first_len) + 4];
            Message::parse(&[&[2, 0, 0, 0, first_len, 0, 0, 0], &tags[..], &values].concat())
                .is_ok()
        };
        assert!(parses(b"PATHSREP", 4));
        assert!(!parses(b"SREPPATH", 4));
        assert!(!parses(b"SREPSREP", 4));
        assert!(!parses(b"PATHSREP", 5));
    }

    #[test]
    fn a_request_has_each_value_under_its_tag() {
        let packet = request([1, 2], &[3; 32], &[4; 32]);
        let expected: [(Tag, &[u8]); 5] = [
            (*b"VER\0", &[1, 0, 0, 0, 2, 0, 0, 0]),
            (*b"SRV\0", &[3; 32]),
            (*b"NONC", &[4; 32]),
            (*b"TYPE", &[0; 4]),
            (*b"ZZZZ", &[0; 908]),
        ];
        assert_eq!(Message::in_packet(&packet).unwrap().0, expected);
    }
}
