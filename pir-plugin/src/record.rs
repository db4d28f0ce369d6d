//! A descriptor as it is stored and sent: its length in four bytes, big-endian, then the
//! descriptor, then zeros. A record of nothing but zeros therefore says "not found".

use std::sync::Arc;

use crate::secret::declassify;

/// The limit that tor's specification sets on a descriptor.
pub const MAX_DESCRIPTOR_LEN: usize = 50_000;
/// The length of every reply to a private lookup.
pub const REPLY_LEN: usize = HEADER_LEN + MAX_DESCRIPTOR_LEN;
/// One block holds a descriptor of 16 KiB, and three hold the longest. It is not a power of two,
/// so that blocks which are read side by side do not compete for the same cache sets.
pub const BLOCK_LEN: usize = 66 * 256;

/// The most blocks that a record has.
pub(crate) const MAX_BLOCKS: usize = REPLY_LEN.div_ceil(BLOCK_LEN);
const HEADER_LEN: usize = size_of::<u32>();

/// The unit in which the engines store and move records.
#[derive(Clone, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct Block(pub [u8; BLOCK_LEN]);

impl Block {
    /// All zeros.
    pub const ZERO: Block = Block([0; BLOCK_LEN]);
}

/// The blocks of one record, less those that would be all padding.
pub(crate) type Record = Vec<Arc<Block>>;

/// `descriptor` is at most [`MAX_DESCRIPTOR_LEN`] long.
pub(crate) fn encode(descriptor: &[u8]) -> Record {
    let bytes = [&(descriptor.len() as u32).to_be_bytes(), descriptor].concat();
    let padded = |chunk: &[u8]| {
        let mut block = Block::ZERO;
        block.0[..chunk.len()].copy_from_slice(chunk);
        Arc::new(block)
    };
    bytes.chunks(BLOCK_LEN).map(padded).collect()
}

/// The answer to one lookup. Its contents are as secret as the key was.
pub struct Reply(Box<[u8]>);

impl Reply {
    pub(crate) fn not_found() -> Reply {
        Reply(vec![0; REPLY_LEN].into())
    }

    pub(crate) fn set_block(&mut self, index: usize, block: &Block) {
        let part = &mut self.0[index * BLOCK_LEN..];
        let len = part.len().min(BLOCK_LEN);
        part[..len].copy_from_slice(&block.0[..len]);
    }

    /// The [`REPLY_LEN`] bytes for a client that asked in private. Whatever branches on them or
    /// compresses them gives the lookup away.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The descriptor for a plain client. This shows the host whether there is one, and its
    /// length, as a reply in the plain format does anyway.
    pub fn reveal(&self) -> Option<&[u8]> {
        let (&(mut header), rest) = self.0.split_first_chunk::<HEADER_LEN>()?;
        declassify(&mut header);
        rest.get(..u32::from_be_bytes(header) as usize).filter(|descriptor| !descriptor.is_empty())
    }
}

/// The descriptor in a reply, which is empty if the HSDir had none. `None` if the reply has the
/// wrong size, claims more bytes than it has, or is padded with anything but zeros.
///
/// This is for the client, and is not oblivious.
pub fn decode_reply(reply: &[u8]) -> Option<&[u8]> {
    let (header, rest) = reply.split_first_chunk().filter(|_| reply.len() == REPLY_LEN)?;
    let (descriptor, padding) = rest.split_at_checked(u32::from_be_bytes(*header) as usize)?;
    padding.iter().all(|&byte| byte == 0).then_some(descriptor)
}
