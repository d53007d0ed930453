//! Cuts a connection's bytes into requests, each a 32-bit length and that many bytes.

use bytes::{Buf, Bytes, BytesMut};

/// An API key, a version, a correlation id and the length of a client id.
const MIN_REQUEST_BYTES: usize = 10;
const READ_BYTES: usize = 16 << 10;
/// A length that has only been announced gets at most this much memory.
const MAX_TRUSTED_BYTES: usize = 2 << 20;

pub struct Frames {
    pub buffer: BytesMut,
    max_bytes: usize,
    is_first: bool,
}

impl Frames {
    pub fn new(max_bytes: usize) -> Frames {
        Frames { buffer: BytesMut::new(), max_bytes, is_first: true }
    }

    /// The next request if all of it has arrived. Otherwise the buffer has room for more.
    pub fn next(&mut self) -> Result<Option<Bytes>, String> {
        let Some(prefix) = self.buffer.first_chunk::<4>() else {
            self.buffer.reserve(READ_BYTES);
            return Ok(None);
        };
        if let Some(stranger) = other_protocol(prefix).filter(|_| self.is_first) {
            return Err(stranger.to_owned());
        }
        let len = u32::from_be_bytes(*prefix) as usize;
        if !(MIN_REQUEST_BYTES..=self.max_bytes).contains(&len) {
            return Err(format!(
                "it announced a request of {len} bytes, and limits.request_bytes is {}",
                self.max_bytes
            ));
        }
        if let missing @ 1.. = (4 + len).saturating_sub(self.buffer.len()) {
            self.buffer.reserve(missing.min(MAX_TRUSTED_BYTES.max(self.buffer.len())));
            return Ok(None);
        }
        self.is_first = false;
        self.buffer.advance(4);
        Ok(Some(self.buffer.split_to(len).freeze()))
    }
}

fn other_protocol(prefix: &[u8; 4]) -> Option<&'static str> {
    match prefix {
        [0x16, 0x03, ..] => Some("it began a TLS handshake, but this port is plain text"),
        b"PRI " => Some("it speaks HTTP/2, but this is the Kafka port; gRPC has its own"),
        b"GET " | b"POST" | b"PUT " | b"HEAD" | b"DELE" | b"OPTI" | b"PATC" | b"CONN" => {
            Some("it speaks HTTP, but this is the Kafka port")
        }
        _ => None,
    }
}
