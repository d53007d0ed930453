//! A record to send. It borrows everything, and is copied once, into its batch.

use tidelog_protocol::batch::Builder;

use crate::Timestamp;

/// A record to send. Its key and value are null until they are given.
///
/// ```
/// use tidelog_client::{NewRecord, Timestamp};
///
/// let order = NewRecord::new("orders").key("alice").value(b"two teas");
/// let traced = order.headers(&[("trace", Some(b"4bf9"))]).event_time(Timestamp(1357034400000));
/// let tombstone = NewRecord::new("orders").key("alice");
/// assert_eq!(tombstone.value, None);
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct NewRecord<'a> {
    /// The topic's name.
    pub topic: &'a str,
    /// The key, which picks the partition and names what compaction keeps.
    pub key: Option<&'a [u8]>,
    /// The payload. Null deletes the key on a compacted topic.
    pub value: Option<&'a [u8]>,
    /// Ordered headers, each a name and a value or null. A name may repeat.
    pub headers: &'a [(&'a str, Option<&'a [u8]>)],
    /// When the event happened, if not at the moment of sending.
    pub event_time: Option<Timestamp>,
    /// The partition, if the producer is not to choose.
    pub partition: Option<u32>,
}

impl<'a> NewRecord<'a> {
    /// A record for `topic`.
    #[inline]
    pub fn new(topic: &'a str) -> Self {
        NewRecord { topic, key: None, value: None, headers: &[], event_time: None, partition: None }
    }

    /// Gives it a key.
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        NewRecord { key: Some(key.as_ref()), ..self }
    }

    /// Gives it a value.
    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        NewRecord { value: Some(value.as_ref()), ..self }
    }

    /// Gives it headers.
    #[inline]
    pub fn headers(self, headers: &'a [(&'a str, Option<&'a [u8]>)]) -> Self {
        NewRecord { headers, ..self }
    }

    /// Says when the event happened, which also saves the producer a reading of the clock.
    #[inline]
    pub fn event_time(self, time: Timestamp) -> Self {
        NewRecord { event_time: Some(time), ..self }
    }

    /// Sends it to this partition, whatever its key.
    #[inline]
    pub fn partition(self, partition: u32) -> Self {
        NewRecord { partition: Some(partition), ..self }
    }

    /// The bytes of its key, value and headers.
    #[inline]
    pub(super) fn payload_bytes(&self) -> usize {
        let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers: usize =
            self.headers.iter().map(|&(name, value)| name.len() + len(value)).sum();
        len(self.key) + len(self.value) + headers
    }

    /// An upper bound on the bytes that the record adds to a batch.
    #[inline]
    pub(super) fn max_bytes(&self) -> usize {
        self.payload_bytes() + (1 + self.headers.len()) * Builder::MAX_RECORD_OVERHEAD
    }

    #[inline]
    pub(super) fn encode(&self, event_time: Timestamp, batch: &mut Builder) {
        batch.push(event_time, self.key, self.value, self.headers.iter().copied());
    }
}
