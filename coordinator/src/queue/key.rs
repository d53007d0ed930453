//! The keys of the queues' log: a queue's number, a letter for the kind of record, and what that kind needs.

use bytes::{Buf, BufMut};
use tidelog_protocol::Offset;

use super::RecordId;
use crate::state::Unreadable;

pub struct Key {
    pub queue: u64,
    pub part: Part,
}

/// Which part of a queue's state a record holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Definition,
    /// With its partition.
    Cursor(u32),
    Open(RecordId),
    /// With a number that rises in the order in which the records have died.
    Dead(u64),
    Expired,
}

impl Key {
    pub fn encode(&self) -> Vec<u8> {
        let mut key = Vec::with_capacity(21);
        key.put_u64(self.queue);
        match self.part {
            Part::Definition => key.put_u8(b'q'),
            Part::Cursor(partition) => {
                key.put_u8(b'c');
                key.put_u32(partition);
            }
            Part::Open(RecordId { partition, offset }) => {
                key.put_u8(b'o');
                key.put_u32(partition);
                key.put_u64(offset.0);
            }
            Part::Dead(number) => {
                key.put_u8(b'd');
                key.put_u64(number);
            }
            Part::Expired => key.put_u8(b'e'),
        }
        key
    }

    pub fn decode(mut key: &[u8]) -> Result<Key, Unreadable> {
        let mut read = || {
            let queue = key.try_get_u64().ok()?;
            let part = match key.try_get_u8().ok()? {
                b'q' => Part::Definition,
                b'c' => Part::Cursor(key.try_get_u32().ok()?),
                b'o' => Part::Open(RecordId {
                    partition: key.try_get_u32().ok()?,
                    offset: Offset(key.try_get_u64().ok()?),
                }),
                b'd' => Part::Dead(key.try_get_u64().ok()?),
                b'e' => Part::Expired,
                _ => return None,
            };
            key.is_empty().then_some(Key { queue, part })
        };
        read().ok_or_else(|| Unreadable::because("a queue's key is of an unknown kind"))
    }
}
