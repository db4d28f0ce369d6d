//! The two requests of aesmd's protocol that DCAP needs.
//!
//! Each message is a protocol buffer after its length in four bytes. The names are Intel's.

#![allow(missing_docs)]

use std::io::{self, Read, Write};

use prost::Message;

const MAX_LEN: u32 = 1 << 16;

#[derive(Message)]
pub struct Request {
    #[prost(message, optional, tag = "15")]
    pub init_quote_ex: Option<InitQuoteEx>,
    #[prost(message, optional, tag = "17")]
    pub get_quote_ex: Option<GetQuoteEx>,
}

#[derive(Message)]
pub struct InitQuoteEx {
    #[prost(bytes, required, tag = "1")]
    pub att_key_id: Vec<u8>,
    #[prost(bool, required, tag = "3")]
    pub b_pub_key_id: bool,
    #[prost(uint64, required, tag = "4")]
    pub buf_size: u64,
}

#[derive(Message)]
pub struct GetQuoteEx {
    #[prost(bytes, required, tag = "1")]
    pub report: Vec<u8>,
    #[prost(bytes, required, tag = "2")]
    pub att_key_id: Vec<u8>,
    #[prost(uint32, required, tag = "4")]
    pub buf_size: u32,
}

#[derive(Message)]
pub struct Response {
    #[prost(message, optional, tag = "15")]
    pub init_quote_ex: Option<Answer>,
    #[prost(message, optional, tag = "17")]
    pub get_quote_ex: Option<Answer>,
}

/// Both responses begin alike.
#[derive(Message)]
pub struct Answer {
    #[prost(uint32, required, tag = "1", default = "1")]
    pub error_code: u32,
    /// The target info, or the quote.
    #[prost(bytes, optional, tag = "2")]
    pub content: Option<Vec<u8>>,
}

pub fn write(stream: &mut impl Write, message: &impl Message) -> io::Result<()> {
    let bytes = message.encode_to_vec();
    stream.write_all(&[&(bytes.len() as u32).to_le_bytes(), &bytes[..]].concat())
}

pub fn read<M: Message + Default>(stream: &mut impl Read) -> io::Result<M> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut bytes = vec![0; u32::from_le_bytes(len).min(MAX_LEN) as usize];
    stream.read_exact(&mut bytes)?;
    Ok(M::decode(&bytes[..])?)
}
