//! A record on its way out of a job.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Record, Timestamp};

/// A record for a job to write. Unlike a [`NewRecord`](crate::NewRecord) it owns its bytes, since it
/// waits for the next commit. It can be a stream's element too. The default has neither key nor value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Message {
    /// The key, or null.
    #[serde(with = "serde_bytes")]
    pub key: Option<Vec<u8>>,
    /// The value, or null.
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
    pub(super) headers: Vec<(String, Option<ByteBuf>)>,
    pub(super) event_time: Option<i64>,
    /// Whether the job gave it that time, from the element that it was made of.
    #[serde(skip)]
    pub(super) has_inherited_time: bool,
}

impl Message {
    /// A message with this value.
    pub fn new(value: impl Into<Vec<u8>>) -> Message {
        Message { value: Some(value.into()), ..Message::default() }
    }

    /// A message whose value is JSON.
    pub fn json(value: &impl Serialize) -> Result<Message, super::Failure> {
        Ok(Message::new(serde_json::to_vec(value)?))
    }

    /// Gives it a key, which picks its partition.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Message {
        Message { key: Some(key.into()), ..self }
    }

    /// Adds a header, whose value may be null.
    pub fn header(mut self, name: impl Into<String>, value: Option<Vec<u8>>) -> Message {
        self.headers.push((name.into(), value.map(ByteBuf::from)));
        self
    }

    /// Gives it another event time than that of the element that it is made from.
    pub fn event_time(self, time: Timestamp) -> Message {
        Message { event_time: Some(time.0), ..self }
    }

    /// Roughly the memory that it takes.
    pub(super) fn size(&self) -> usize {
        let len = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| 48 + name.len() + value.as_ref().map_or(0, |it| it.len()));
        size_of::<Message>() + len(&self.key) + len(&self.value) + headers.sum::<usize>()
    }
}

impl From<&Record> for Message {
    fn from(record: &Record) -> Message {
        let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        Message {
            key: own(record.key()),
            value: own(record.value()),
            headers: record
                .headers()
                .map(|(name, value)| (name.into(), value.map(ByteBuf::from)))
                .collect(),
            event_time: Some(record.event_time().0),
            has_inherited_time: false,
        }
    }
}
