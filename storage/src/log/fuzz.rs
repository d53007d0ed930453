//! The log's decoders past their checksums, for the fuzz target `storage`. Each check tells whether
//! its input was accepted.

use bytes::{BufMut, Bytes};
use tidelog_protocol::Offset;

use super::LogState;
use super::format::{self, HEAD_LEN, Head, Salt};
use super::index::Index;

const SALT: Salt = Salt(7);

/// An entry's head without its checksum.
pub fn head(head: &Head) -> Vec<u8> {
    head.encode(SALT, 0)[4..].to_vec()
}

pub fn check_head(fields: &[u8]) -> bool {
    let Some(fields) = fields.get(..HEAD_LEN - 4) else { return false };
    let bytes = [&format::checksum(SALT, 0, fields).to_le_bytes(), fields].concat();
    assert_eq!(Head::parse(&bytes, SALT, 1), None, "it passes for the entry at another position");
    let Some(head) = Head::parse(&bytes, SALT, 0) else { return false };
    assert_eq!(Head::parse(&head.encode(SALT, 0), SALT, 0), Some(head));
    true
}

/// A log's record in the checkpoint.
pub fn state(state: &LogState) -> Vec<u8> {
    state.encode(&LogState::default())
}

pub fn check_state(record: &[u8]) -> bool {
    let (mut first, mut second) = <(LogState, LogState)>::default();
    if first.apply(record).is_err() {
        return false;
    }
    second.apply(&state(&first)).unwrap();
    assert_eq!(first, second);
    true
}

/// `front` is an index file up to its count of points.
pub fn check_index(front: &[u8]) -> bool {
    let mut file = front.to_vec();
    file.put_u64_le(1000);
    file.put_u32_le(SALT.0);
    file.put_u32_le(crc32fast::hash(&file));
    let file = Bytes::from(file);
    assert!(Index::parse(file.clone(), SALT, 999).is_none(), "it passes for another segment's");
    let Some(index) = Index::parse(file, SALT, 1000) else { return false };
    let target = Offset(1 << 63);
    assert!(index.seek(|point| point.offset <= target).is_none_or(|point| point.offset <= target));
    assert!(index.aborts_from(target).count() <= front.len() / 24);
    true
}
