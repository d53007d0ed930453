//! Reading one record by its key.

use std::sync::Arc;

use bytes::Bytes;
use tidelog_proto::v1;
use tidelog_protocol::batch::Builder;

use super::position::TopicRef;
use super::record::{Record, SharedBatch};
use crate::call::call;
use crate::{Client, Offset, Result, Timestamp};

impl Client {
    /// Returns a key's latest committed record in a compacted topic, whichever partition it is in.
    /// Returns `None` if the key never had a record, or if the latest is a tombstone or has
    /// expired.
    pub async fn get(&self, topic: &str, key: impl AsRef<[u8]>) -> Result<Option<Record>> {
        let request =
            v1::GetRequest { topic: topic.into(), key: Bytes::copy_from_slice(key.as_ref()) };
        let v1::GetResponse { record, partition, topic_id } =
            call!(self, Reads, log.get(request)).await?;
        record.map(|plain| Record::alone(topic.into(), topic_id, partition, &plain)).transpose()
    }
}

impl Record {
    /// Makes a record from a plain one. A `Record` borrows from a batch, so this builds a batch of
    /// one.
    pub(crate) fn alone(
        topic: String,
        topic_id: String,
        partition: u32,
        plain: &v1::Record,
    ) -> Result<Record> {
        let mut builder = Builder::default();
        let headers = plain.headers.iter().map(|it| (&*it.key, it.value.as_deref()));
        let (key, value) = (plain.key.as_deref(), plain.value.as_deref());
        builder.push(Timestamp(plain.event_time()), key, value, headers);
        let mut batch = builder.into_batch();
        batch.header.base_offset = Offset(plain.offset);
        let records = batch.unpack(0)?;
        let shared = Arc::new(SharedBatch {
            topic: Arc::new(TopicRef { name: topic, id: topic_id }),
            partition,
            epoch: 0,
            append_time: Timestamp(plain.append_time),
            bytes: records.bytes().clone(),
            owned: None,
        });
        Ok(Record::new(&shared, &records.iter().next().expect("one was pushed")?))
    }
}
