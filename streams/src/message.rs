//! A record on its way out of a job.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::Timestamp;

/// Any error of a job's own code.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A record for a job to write. Unlike the client's `NewRecord` it owns its bytes, because it waits
/// for the next commit. It can also be a stream's element. The default has neither key nor value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Message {
    /// The key, or null.
    #[serde(with = "serde_bytes")]
    pub key: Option<Vec<u8>>,
    /// The value, or null.
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
    pub(crate) headers: Vec<(String, Option<ByteBuf>)>,
    pub(crate) event_time: Option<i64>,
    /// Whether `event_time` was taken from the element that the message was made from.
    #[serde(skip)]
    pub(crate) has_inherited_time: bool,
}

impl Message {
    /// A message with this value.
    pub fn new(value: impl Into<Vec<u8>>) -> Message {
        Message { value: Some(value.into()), ..Message::default() }
    }

    /// A message whose value is JSON.
    pub fn json(value: &impl Serialize) -> Result<Message, Failure> {
        Ok(Message::new(serde_json::to_vec(value)?))
    }

    /// Sets the key, which picks the partition.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Message {
        Message { key: Some(key.into()), ..self }
    }

    /// Adds a header, whose value may be null.
    pub fn header(mut self, name: impl Into<String>, value: Option<Vec<u8>>) -> Message {
        self.headers.push((name.into(), value.map(ByteBuf::from)));
        self
    }

    /// Sets the event time. By default it is the time of the element that the message is made from.
    pub fn event_time(self, time: Timestamp) -> Message {
        Message { event_time: Some(time.0), ..self }
    }

    /// The headers in order, each a name and a value or null.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.headers.iter().map(|(name, value)| (&**name, value.as_ref().map(|it| &it[..])))
    }

    /// The event time, unless it was taken from the element and is later than `limit`.
    #[doc(hidden)]
    #[inline]
    pub fn time_up_to(&self, limit: i64) -> Option<i64> {
        self.event_time.filter(|time| !self.has_inherited_time || *time <= limit)
    }

    /// Estimates the bytes that the message takes in memory.
    pub(crate) fn size(&self) -> usize {
        let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers: usize = self.headers().map(|(name, value)| 48 + name.len() + len(value)).sum();
        size_of::<Message>() + len(self.key.as_deref()) + len(self.value.as_deref()) + headers
    }
}
