//! A reader's place in some partitions of a topic, which its client keeps, so the broker need not.
//!
//! ```text
//! URL-safe base64 of:  form u8   topic UUID   (partition, offset, epoch: varints)*
//! ```

use std::collections::{BTreeSet, VecDeque};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Buf;
use prost::encoding::{decode_varint, encode_varint};
use tidelog_protocol::{ErrorKind, Offset, Result};
use uuid::Uuid;

use super::reply::invalid;
use crate::access::Access;
use crate::broker::NewBookmark;

/// With more, a cursor would not fit in a header.
pub const MAX_PARTITIONS: usize = 1000;

const SOME_PARTITIONS: u8 = 1;
const ALL_PARTITIONS: u8 = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub topic: Uuid,
    /// Whether it takes in partitions that are added later.
    pub is_whole: bool,
    /// In the order in which it is their turn.
    pub places: VecDeque<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub partition: u32,
    pub offset: Offset,
    pub epoch: u64,
}

impl Cursor {
    pub fn encode(&self) -> String {
        let mut bytes = vec![if self.is_whole { ALL_PARTITIONS } else { SOME_PARTITIONS }];
        bytes.extend(self.topic.as_bytes());
        let numbers =
            self.places.iter().flat_map(|it| [it.partition.into(), it.offset.0, it.epoch]);
        numbers.for_each(|number| encode_varint(number, &mut bytes));
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn parse(text: &str) -> Result<Cursor> {
        let cursor =
            BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| Cursor::decode(&bytes));
        cursor.ok_or_else(|| invalid("that is no cursor; give one from an earlier page or event"))
    }

    fn decode(mut bytes: &[u8]) -> Option<Cursor> {
        let form =
            bytes.try_get_u8().ok().filter(|it| [SOME_PARTITIONS, ALL_PARTITIONS].contains(it))?;
        let topic = Uuid::from_u128(bytes.try_get_u128().ok()?);
        let (mut places, mut seen) = (VecDeque::new(), BTreeSet::new());
        while places.is_empty() || !bytes.is_empty() {
            let mut next = || decode_varint(&mut bytes).ok();
            let place = Place {
                partition: next()?.try_into().ok()?,
                offset: Offset(next()?),
                epoch: next()?,
            };
            (seen.insert(place.partition) && seen.len() <= MAX_PARTITIONS)
                .then(|| places.push_back(place))?;
        }
        Some(Cursor { topic, is_whole: form == ALL_PARTITIONS, places })
    }

    pub fn bookmarks(&self, broker: &Access) -> Result<Vec<NewBookmark>> {
        let gone = || ErrorKind::TopicNotFound.because("the cursor's topic does not exist");
        let topic = broker.topic_by_id(self.topic).ok_or_else(gone)?;
        let bookmark = |&Place { partition, offset, epoch }| NewBookmark {
            topic: topic.clone(),
            partition,
            offset,
            epoch,
            metadata: String::new(),
            lease: 0,
        };
        Ok(self.places.iter().map(bookmark).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_survives_its_text_and_no_part_of_one_passes_for_it() {
        let place = |partition| Place { partition, offset: Offset(u64::MAX), epoch: 3 };
        let mut cursor =
            Cursor { topic: Uuid::max(), is_whole: true, places: [place(700), place(0)].into() };
        let text = cursor.encode();
        assert_eq!(Cursor::parse(&text).as_ref(), Ok(&cursor));
        assert!((0..text.len()).all(|len| Cursor::parse(&text[..len]).as_ref() != Ok(&cursor)));
        cursor.places.push_back(place(0));
        assert!(Cursor::parse(&cursor.encode()).is_err());
    }
}
