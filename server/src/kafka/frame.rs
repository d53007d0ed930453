//! Cuts a connection's bytes into requests, each a 32-bit length and that many bytes. A request
//! is charged as soon as its length is known, and its buffer is allocated only once that is granted.

use bytes::buf::Limit;
use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::error::Fatal;
use crate::net::{MemoryPermit, PoolHandle, REQUEST_BYTES};

/// An API key, a version, a correlation id and the length of a client id.
pub const MIN_REQUEST_BYTES: usize = 10;
/// The size of the buffer that a connection keeps while it waits for a request.
const IDLE_BYTES: usize = 4 << 10;

pub struct Frames {
    buffer: BytesMut,
    /// Whether the buffer lies in memory that was allocated for a large request.
    is_large: bool,
    /// Pays for the request that is arriving.
    permit: MemoryPermit,
    max_bytes: usize,
    is_first: bool,
}

impl Frames {
    pub fn new(memory: &PoolHandle, max_bytes: usize) -> Frames {
        let permit = memory.charge(0);
        Frames { buffer: BytesMut::new(), is_large: false, permit, max_bytes, is_first: true }
    }

    /// The buffer for the next read. It takes the rest of this request and `lookahead` bytes more.
    pub fn read_buffer(&mut self, lookahead: usize) -> Limit<&mut BytesMut> {
        let Some(prefix) = self.buffer.first_chunk() else {
            if std::mem::take(&mut self.is_large) {
                self.buffer = BytesMut::from(&self.buffer[..]);
            }
            self.buffer.reserve(IDLE_BYTES / 2);
            return (&mut self.buffer).limit(IDLE_BYTES);
        };
        let missing = (4 + u32::from_be_bytes(*prefix) as usize).saturating_sub(self.buffer.len());
        if self.buffer.capacity() - self.buffer.len() < missing {
            let mut larger = BytesMut::with_capacity(self.buffer.len() + missing + lookahead);
            larger.extend_from_slice(&self.buffer);
            (self.buffer, self.is_large) = (larger, true);
        }
        (&mut self.buffer).limit(missing + lookahead)
    }

    /// The length that the arriving request has announced.
    pub fn announced(&self) -> usize {
        self.buffer.first_chunk().map_or(0, |prefix| u32::from_be_bytes(*prefix) as usize)
    }

    /// The next frame, if all of it has arrived. A request has at least [`MIN_REQUEST_BYTES`], but
    /// a SASL message that is sent without a request header may be empty.
    pub fn next(&mut self, min_bytes: usize) -> Result<Option<(Bytes, MemoryPermit)>, Fatal> {
        let Some(prefix) = self.buffer.first_chunk::<4>() else { return Ok(None) };
        if let Some(why) = other_protocol(prefix).filter(|_| self.is_first) {
            return Err(Fatal::Protocol(why.into()));
        }
        let len = u32::from_be_bytes(*prefix) as usize;
        if !(min_bytes..=self.max_bytes).contains(&len) {
            return Err(Fatal::Protocol(format!(
                "it announced a request of {len} bytes, and limits.request_bytes is {}",
                self.max_bytes
            )));
        }
        self.permit.resize(len as u64 + REQUEST_BYTES);
        if self.buffer.len() < 4 + len {
            return Ok(None);
        }
        self.is_first = false;
        self.buffer.advance(4);
        Ok(Some((self.buffer.split_to(len).freeze(), self.permit.split(u64::MAX))))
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
