//! A reader's place in some partitions of a topic, which its client keeps, so the broker need not.
//!
//! ```text
//! URL-safe base64 of:  form u8   topic UUID   not_before i64?   (partition, offset, epoch: varints   pending?   purges_known_to?)*
//! ```
//!
//! The optional parts are there if the form has their flags. `pending` is a tag and then its fields,
//! as varints. `purges_known_to` is a varint: 0 for none, or else the offset plus 1.

use std::collections::{BTreeSet, VecDeque};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Buf;
use prost::encoding::{decode_varint, encode_varint};
use tidelog_protocol::{ErrorKind, Offset, Result, Timestamp};
use uuid::Uuid;

use super::place::{Pending, Place};
use super::reply::invalid;
use tidelog_broker::NewBookmark;
use tidelog_broker::access::Access;

/// With more, a cursor would not fit in a header.
pub const MAX_PARTITIONS: usize = 1000;

const SOME_PARTITIONS: u8 = 1;
const ALL_PARTITIONS: u8 = 2;
const HAS_PENDING: u8 = 4;
const HAS_NOT_BEFORE: u8 = 8;
const HAS_PURGES: u8 = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub topic: Uuid,
    /// Whether it takes in partitions that are added later.
    pub is_whole: bool,
    /// The event time that reading began at. Event times are in no order, so earlier ones can follow,
    /// and are left out.
    pub not_before: Option<Timestamp>,
    /// In the order in which it is their turn.
    pub places: VecDeque<Place>,
}

impl Cursor {
    pub fn encode(&self) -> String {
        let has_pending = self.places.iter().any(|it| it.pending.is_some());
        let has_purges = self.places.iter().any(|it| it.purges_known_to != Some(Offset(0)));
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let scope = if self.is_whole { ALL_PARTITIONS } else { SOME_PARTITIONS };
        let mut bytes = vec![
            scope
                | flag(HAS_PENDING, has_pending)
                | flag(HAS_PURGES, has_purges)
                | flag(HAS_NOT_BEFORE, self.not_before.is_some()),
        ];
        bytes.extend(self.topic.as_bytes());
        if let Some(time) = self.not_before {
            bytes.extend(time.0.to_be_bytes());
        }
        for place in &self.places {
            for number in [place.partition.into(), place.offset.0, place.epoch] {
                encode_varint(number, &mut bytes);
            }
            if has_pending {
                encode_pending(place.pending, &mut bytes);
            }
            if has_purges {
                encode_varint(place.purges_known_to.map_or(0, |it| it.0 + 1), &mut bytes);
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
        let scope = Some(form & !(HAS_PENDING | HAS_NOT_BEFORE | HAS_PURGES))
            .filter(|it| [SOME_PARTITIONS, ALL_PARTITIONS].contains(it))?;
        let topic = Uuid::from_u128(bytes.try_get_u128().ok()?);
        let not_before = match form & HAS_NOT_BEFORE {
            0 => None,
            _ => Some(Timestamp(bytes.try_get_i64().ok()?)),
        };
        let (mut places, mut seen) = (VecDeque::new(), BTreeSet::new());
        while places.is_empty() || !bytes.is_empty() {
            let mut next = || decode_varint(&mut bytes).ok();
            let place = Place {
                partition: next()?.try_into().ok()?,
                offset: Offset(next()?),
                epoch: next()?,
                pending: if form & HAS_PENDING == 0 { None } else { decode_pending(&mut next)? },
                purges_known_to: match form & HAS_PURGES {
                    0 => Some(Offset(0)),
                    _ => next()?.checked_sub(1).map(Offset),
                },
            };
            (seen.insert(place.partition) && seen.len() <= MAX_PARTITIONS)
                .then(|| places.push_back(place))?;
        }
        Some(Cursor { topic, is_whole: scope == ALL_PARTITIONS, not_before, places })
    }

    /// A partition that the reader has never reached gets no bookmark.
    pub fn bookmarks(&self, broker: &Access) -> Result<Vec<NewBookmark>> {
        let gone = || ErrorKind::TopicNotFound.because("the cursor's topic does not exist");
        let topic = broker.topic_by_id(self.topic).ok_or_else(gone)?;
        let bookmark = |&Place { partition, offset, epoch, .. }| NewBookmark {
            topic: topic.clone(),
            partition,
            offset,
            epoch,
            metadata: String::new(),
            lease: 0,
        };
        Ok(self.places.iter().filter(|it| it.epoch != 0).map(bookmark).collect())
    }
}

fn encode_pending(pending: Option<Pending>, out: &mut Vec<u8>) {
    let numbers: &[u64] = match pending {
        None => &[0],
        Some(Pending::Start) => &[1],
        Some(Pending::EventTime(time)) => &[2, time.0 as u64],
        Some(Pending::AppendTime { time, back }) => &[3, time.0 as u64, back],
    };
    numbers.iter().for_each(|number| encode_varint(*number, out));
}

/// The outer `None` is for bytes that are no cursor.
fn decode_pending(mut next: impl FnMut() -> Option<u64>) -> Option<Option<Pending>> {
    Some(match next()? {
        0 => None,
        1 => Some(Pending::Start),
        2 => Some(Pending::EventTime(Timestamp(next()? as i64))),
        3 => Some(Pending::AppendTime { time: Timestamp(next()? as i64), back: next()? }),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_survives_its_text_and_no_part_of_one_passes_for_it() {
        let place = |partition| Place::at(partition, Offset(u64::MAX), 3);
        let mut cursor = Cursor {
            topic: Uuid::max(),
            is_whole: true,
            not_before: None,
            places: [place(700), place(0)].into(),
        };
        let text = cursor.encode();
        assert_eq!(Cursor::parse(&text).as_ref(), Ok(&cursor));
        assert!((0..text.len()).all(|len| Cursor::parse(&text[..len]).as_ref() != Ok(&cursor)));
        cursor.places.push_back(place(0));
        assert!(Cursor::parse(&cursor.encode()).is_err());
    }

    #[test]
    fn a_cursor_keeps_positions_that_are_pending() {
        let all = [
            None,
            Some(Pending::Start),
            Some(Pending::EventTime(Timestamp(-5))),
            Some(Pending::AppendTime { time: Timestamp(7), back: 3 }),
        ];
        let place = |(partition, pending)| Place { pending, ..Place::at(partition, Offset(0), 0) };
        let places = (0..).zip(all).map(place).collect();
        let cursor =
            Cursor { topic: Uuid::max(), is_whole: false, not_before: Some(Timestamp(-1)), places };
        assert_eq!(Cursor::parse(&cursor.encode()), Ok(cursor));
    }
}
