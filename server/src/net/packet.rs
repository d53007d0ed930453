//! A reply as a list of buffers for a vectored write. Small pieces are copied into one buffer.
//! Large ones, such as batches read from a segment, are shared with their source.

use bytes::Bytes;

/// Copying up to this many bytes costs less than writing them as a separate buffer.
const COPIED_BYTES: usize = 2 << 10;

#[derive(Default)]
pub struct Packet {
    parts: Vec<Bytes>,
    /// The total length of `parts`.
    len: usize,
    /// The buffer that is being filled, which follows `parts`.
    pub tail: Vec<u8>,
}

impl Packet {
    pub fn len(&self) -> usize {
        self.len + self.tail.len()
    }

    pub fn push(&mut self, bytes: Bytes) {
        self.push_copying_up_to(bytes, COPIED_BYTES);
    }

    /// Copies `bytes` if they are at most `copied_bytes`.
    pub fn push_copying_up_to(&mut self, bytes: Bytes, copied_bytes: usize) {
        if bytes.len() <= copied_bytes {
            return self.tail.extend_from_slice(&bytes);
        }
        self.end_tail();
        self.len += bytes.len();
        self.parts.push(bytes);
    }

    pub fn append(&mut self, more: Packet) {
        if !more.parts.is_empty() {
            self.end_tail();
        }
        self.len += more.len;
        self.parts.extend(more.parts);
        self.push(more.tail.into());
    }

    pub fn into_parts(mut self) -> Vec<Bytes> {
        self.end_tail();
        self.parts
    }

    fn end_tail(&mut self) {
        if !self.tail.is_empty() {
            self.len += self.tail.len();
            self.parts.push(std::mem::take(&mut self.tail).into());
        }
    }
}

impl From<Bytes> for Packet {
    fn from(bytes: Bytes) -> Packet {
        let mut packet = Packet::default();
        packet.push_copying_up_to(bytes, 0);
        packet
    }
}
