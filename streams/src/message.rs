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
#[non_exhaustive]
pub struct Message {
    /// The key, or null.
    #[serde(with = "serde_bytes")]
    pub key: Option<Vec<u8>>,
    /// The value, or null.
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
    #[doc(hidden)]
    pub headers: Vec<(String, Option<ByteBuf>)>,
    #[doc(hidden)]
    pub event_time: Option<i64>,
    /// Whether `event_time` was taken from the element that the message was made from.
    #[serde(skip)]
    #[doc(hidden)]
    pub has_inherited_time: bool,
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

    /// Estimates the bytes that the message takes in memory.
    pub(super) fn size(&self) -> usize {
        let len = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| 48 + name.len() + value.as_ref().map_or(0, |it| it.len()));
        size_of::<Message>() + len(&self.key) + len(&self.value) + headers.sum::<usize>()
    }
}
