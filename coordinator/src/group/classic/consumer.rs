//! Looks inside what the members of a `consumer` group exchange, so that they can be described.
//!
//! ```text
//! subscription   version i16   count i32   (topic)*                              ...
//! assignment     version i16   count i32   (topic  count i32  (partition i32)*)*  ...
//! ```
//!
//! Anything else, or anything malformed, reads as nothing.

use bytes::Buf;

use super::{Classic, Peer};

impl Classic {
    /// The topics that a member subscribes to.
    pub fn subscription(&self, peer: &Peer) -> Vec<String> {
        let metadata = peer.protocols.first().map(|protocol| &protocol.metadata[..]);
        self.read(metadata.unwrap_or_default(), take_name)
    }

    /// The topics and partitions that a member was last assigned.
    pub fn assignment(&self, peer: &Peer) -> Vec<(String, Vec<u32>)> {
        let partitions = |input: &mut &[u8]| take_list(input, |input| input.try_get_u32().ok());
        self.read(&peer.assignment, |input| Some((take_name(input)?, partitions(input)?)))
    }

    fn read<T>(&self, bytes: &[u8], item: impl Fn(&mut &[u8]) -> Option<T>) -> Vec<T> {
        let body = bytes.get(2..).filter(|_| self.charter.protocol_type == "consumer");
        body.and_then(|mut body| take_list(&mut body, item)).unwrap_or_default()
    }
}

fn take_list<T>(input: &mut &[u8], item: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    (0..input.try_get_u32().ok()?).map(|_| item(input)).collect()
}

fn take_name(input: &mut &[u8]) -> Option<String> {
    let len = input.try_get_u16().ok()?;
    String::from_utf8(input.split_off(..usize::from(len))?.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_negative_count_is_malformed_and_not_an_empty_list() {
        assert_eq!(take_list(&mut &b"\0\0\0\0"[..], take_name), Some(Vec::new()));
        assert_eq!(take_list(&mut &b"\xff\xff\xff\xe7"[..], take_name), None);
    }
}
