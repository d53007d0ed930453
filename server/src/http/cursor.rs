//! A cursor is a reader's position in some partitions of a topic. The client keeps it as text, so the
//! broker keeps nothing between reads.
//!
//! ```text
//! URL-safe base64 of:  form u8   topic UUID   not_before i64?   (partition, offset, epoch: varints   deferred?   purges_known_to?)*
//! ```
//!
//! The optional parts are there if the form has their flags. `deferred` is a tag and then its fields,
//! as varints. `purges_known_to` is a varint: 0 for none, or else the offset plus 1.

use std::collections::{BTreeSet, VecDeque};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Buf;
use prost::encoding::{decode_varint, encode_varint};
use tidelog_broker::NewBookmark;
use tidelog_broker::access::Access;
use tidelog_protocol::{ErrorKind, Offset, Result, Timestamp};
use uuid::Uuid;

use super::position::{DeferredStart, PartitionPosition};
use super::reply::invalid;

/// With more partitions, a cursor would not fit in a header.
pub const MAX_PARTITIONS: usize = 1000;

const SOME_PARTITIONS: u8 = 1;
const ALL_PARTITIONS: u8 = 2;
const HAS_DEFERRED: u8 = 4;
const HAS_NOT_BEFORE: u8 = 8;
const HAS_PURGES: u8 = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub topic: Uuid,
    /// Whether the cursor takes in partitions that are added later.
    pub is_whole: bool,
    /// The event time that reading began at. Event times are in no order, so records with earlier ones
    /// can follow, and are left out.
    pub not_before: Option<Timestamp>,
    /// In the order of their next turns.
    pub positions: VecDeque<PartitionPosition>,
}

impl Cursor {
    pub fn encode(&self) -> String {
        let has_deferred = self.positions.iter().any(|it| it.deferred.is_some());
        let has_purges = self.positions.iter().any(|it| it.purges_known_to != Some(Offset(0)));
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let scope = if self.is_whole { ALL_PARTITIONS } else { SOME_PARTITIONS };
        let mut bytes = vec![
            scope
                | flag(HAS_DEFERRED, has_deferred)
                | flag(HAS_PURGES, has_purges)
                | flag(HAS_NOT_BEFORE, self.not_before.is_some()),
        ];
        bytes.extend(self.topic.as_bytes());
        if let Some(time) = self.not_before {
            bytes.extend(time.0.to_be_bytes());
        }
        for position in &self.positions {
            for number in [position.partition.into(), position.offset.0, position.epoch] {
                encode_varint(number, &mut bytes);
            }
            if has_deferred {
                encode_deferred(position.deferred, &mut bytes);
            }
            if has_purges {
                encode_varint(position.purges_known_to.map_or(0, |it| it.0 + 1), &mut bytes);
            }
        }
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn parse(text: &str) -> Result<Cursor> {
        let cursor =
            BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| Cursor::decode(&bytes));
        cursor.ok_or_else(|| invalid("that is no cursor; give one from an earlier page or event"))
    }

    fn decode(mut bytes: &[u8]) -> Option<Cursor> {
        let form = bytes.try_get_u8().ok()?;
        let scope = Some(form & !(HAS_DEFERRED | HAS_NOT_BEFORE | HAS_PURGES))
            .filter(|it| [SOME_PARTITIONS, ALL_PARTITIONS].contains(it))?;
        let topic = Uuid::from_u128(bytes.try_get_u128().ok()?);
        let not_before = match form & HAS_NOT_BEFORE {
            0 => None,
            _ => Some(Timestamp(bytes.try_get_i64().ok()?)),
        };
        let (mut positions, mut seen) = (VecDeque::new(), BTreeSet::new());
        while positions.is_empty() || !bytes.is_empty() {
            let mut next = || decode_varint(&mut bytes).ok();
            let position = PartitionPosition {
                partition: next()?.try_into().ok()?,
                offset: Offset(next()?),
                epoch: next()?,
                deferred: if form & HAS_DEFERRED == 0 { None } else { decode_deferred(&mut next)? },
                purges_known_to: match form & HAS_PURGES {
                    0 => Some(Offset(0)),
                    _ => next()?.checked_sub(1).map(Offset),
                },
            };
            (seen.insert(position.partition) && seen.len() <= MAX_PARTITIONS)
                .then(|| positions.push_back(position))?;
        }
        Some(Cursor { topic, is_whole: scope == ALL_PARTITIONS, not_before, positions })
    }

    /// A partition that the reader has never reached gets no bookmark.
    pub fn bookmarks(&self, access: &Access) -> Result<Vec<NewBookmark>> {
        let gone = || ErrorKind::TopicNotFound.because("the cursor's topic does not exist");
        let topic = access.topic_by_id(self.topic).ok_or_else(gone)?;
        let bookmark = |&PartitionPosition { partition, offset, epoch, .. }| NewBookmark {
            topic: topic.clone(),
            partition,
            offset,
            epoch,
            metadata: String::new(),
            lease: 0,
        };
        Ok(self.positions.iter().filter(|it| it.epoch != 0).map(bookmark).collect())
    }
}

pub fn check_partition_count(partitions: usize) -> Result<()> {
    if partitions <= MAX_PARTITIONS {
        return Ok(());
    }
    Err(invalid(format!(
        "one reader takes at most {MAX_PARTITIONS} partitions; choose some with `partition`, such as 0-999"
    )))
}

fn encode_deferred(deferred: Option<DeferredStart>, out: &mut Vec<u8>) {
    let numbers: &[u64] = match deferred {
        None => &[0],
        Some(DeferredStart::Start) => &[1],
        Some(DeferredStart::EventTime(time)) => &[2, time.0 as u64],
        Some(DeferredStart::AppendTime { time, back }) => &[3, time.0 as u64, back],
    };
    numbers.iter().for_each(|number| encode_varint(*number, out));
}

/// The outer `None` is for bytes that are no cursor.
fn decode_deferred(mut next: impl FnMut() -> Option<u64>) -> Option<Option<DeferredStart>> {
    Some(match next()? {
        0 => None,
        1 => Some(DeferredStart::Start),
        2 => Some(DeferredStart::EventTime(Timestamp(next()? as i64))),
        3 => Some(DeferredStart::AppendTime { time: Timestamp(next()? as i64), back: next()? }),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_survives_its_text_and_no_part_of_one_passes_for_it() {
        let position = |partition| PartitionPosition::at(partition, Offset(u64::MAX), 3);
        let mut cursor = Cursor {
            topic: Uuid::max(),
            is_whole: true,
            not_before: None,
            positions: [position(700), position(0)].into(),
        };
        let text = cursor.encode();
        assert_eq!(Cursor::parse(&text).as_ref(), Ok(&cursor));
        assert!((0..text.len()).all(|len| Cursor::parse(&text[..len]).as_ref() != Ok(&cursor)));
        cursor.positions.push_back(position(0));
        assert!(Cursor::parse(&cursor.encode()).is_err());
    }

    #[test]
    fn a_cursor_keeps_starts_that_are_deferred() {
        let all = [
            None,
            Some(DeferredStart::Start),
            Some(DeferredStart::EventTime(Timestamp(-5))),
            Some(DeferredStart::AppendTime { time: Timestamp(7), back: 3 }),
        ];
        let position = |(partition, deferred)| PartitionPosition {
            deferred,
            ..PartitionPosition::at(partition, Offset(0), 0)
        };
        let positions = (0..).zip(all).map(position).collect();
        let cursor = Cursor {
            topic: Uuid::max(),
            is_whole: false,
            not_before: Some(Timestamp(-1)),
            positions,
        };
        assert_eq!(Cursor::parse(&cursor.encode()), Ok(cursor));
    }
}
