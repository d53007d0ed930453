//! The keys of the groups' log. A null value deletes what its key names.
//!
//! | Record's key                                     | Record's value                          |
//! |--------------------------------------------------|-----------------------------------------|
//! | 1, topic UUID, partition u32 (big-endian), group | A bookmark                              |
//! | 2, the group's length, group, member id          | A member that the broker assigns to     |
//! | 3, group                                         | A classic group's metadata              |
//! | 4, the group's length, group, member id          | A member of a classic group             |
//! | 5, producer id i64, and on as for 1              | A bookmark that waits for a transaction |
//! | 6, group                                         | When the group's last member left       |
//!
//! A length of up to 255 is one byte. A greater one is a zero byte and a big-endian u16.

use bytes::Buf;
use tidelog_storage::log::LogId;

use crate::state::Unreadable;

const KIND_BOOKMARK: u8 = 1;
const KIND_MEMBER: u8 = 2;
const KIND_CLASSIC_METADATA: u8 = 3;
const KIND_CLASSIC_MEMBER: u8 = 4;
const KIND_PENDING: u8 = 5;
const KIND_EMPTIED: u8 = 6;

/// What a record is about, within its group.
pub(super) enum Key<'a> {
    Bookmark(LogId),
    Pending(i64, LogId),
    Member(&'a str),
    ClassicMetadata,
    ClassicMember(&'a str),
    Emptied,
}

impl Key<'_> {
    /// The producer, if this is the key of a pending bookmark.
    pub fn producer(&self) -> Option<i64> {
        if let Key::Pending(producer, _) = self { Some(*producer) } else { None }
    }

    pub fn encode(&self, group: &str) -> Vec<u8> {
        let group = group.as_bytes();
        match self {
            Key::Bookmark(log) => [&[KIND_BOOKMARK][..], &log.to_bytes(), group].concat(),
            Key::Pending(producer, log) => {
                [&[KIND_PENDING][..], &producer.to_be_bytes(), &log.to_bytes(), group].concat()
            }
            Key::Member(id) => encode_member(KIND_MEMBER, group, id),
            Key::ClassicMetadata => [&[KIND_CLASSIC_METADATA], group].concat(),
            Key::ClassicMember(id) => encode_member(KIND_CLASSIC_MEMBER, group, id),
            Key::Emptied => [&[KIND_EMPTIED], group].concat(),
        }
    }

    /// Returns the group's name and the rest of the key.
    pub fn parse(key: &[u8]) -> Result<(&str, Key<'_>), Unreadable> {
        Key::try_parse(key).ok_or_else(|| Unreadable::because("an unknown key"))
    }

    fn try_parse(mut key: &[u8]) -> Option<(&str, Key<'_>)> {
        let parsed = match key.try_get_u8().ok()? {
            KIND_BOOKMARK => Key::Bookmark(LogId::take_from(&mut key)?),
            KIND_PENDING => Key::Pending(key.try_get_i64().ok()?, LogId::take_from(&mut key)?),
            KIND_CLASSIC_METADATA => Key::ClassicMetadata,
            KIND_EMPTIED => Key::Emptied,
            KIND_MEMBER => return parse_member(key, Key::Member),
            KIND_CLASSIC_MEMBER => return parse_member(key, Key::ClassicMember),
            _ => return None,
        };
        Some((str::from_utf8(key).ok()?, parsed))
    }
}

fn parse_member<'a>(mut key: &'a [u8], kind: fn(&'a str) -> Key<'a>) -> Option<(&'a str, Key<'a>)> {
    let len = match key.try_get_u8().ok()? {
        0 => key.try_get_u16().ok()?,
        short => short.into(),
    };
    let (group, id) = str::from_utf8(key).ok()?.split_at_checked(len.into())?;
    Some((group, kind(id)))
}

fn encode_member(kind: u8, group: &[u8], id: &str) -> Vec<u8> {
    let len = u16::try_from(group.len()).expect("a group's name has been checked");
    match len.to_be_bytes() {
        [0, short] => [&[kind, short], group, id.as_bytes()].concat(),
        [high, low] => [&[kind, 0, high, low], group, id.as_bytes()].concat(),
    }
}
