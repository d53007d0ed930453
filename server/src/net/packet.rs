//! A reply's bytes, among which large ones are shared with where they came from, and not copied.

use bytes::Bytes;

/// Copying this much costs less than a part of its own.
const COPIED_BYTES: usize = 2 << 10;

#[derive(Default)]
pub struct Packet {
    parts: Vec<Bytes>,
    /// Of the parts.
    len: usize,
    /// Goes after the parts.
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
