//! Reading one record by its key.

use std::sync::Arc;

use bytes::Bytes;
use tidelog_proto::v1;
use tidelog_protocol::batch::Builder;

use super::cursor::TopicRef;
use super::record::{Origin, Record};
use crate::call::call;
use crate::{Client, Offset, Result, Timestamp};

impl Client {
    /// A key's latest committed record in a compacted topic, in whichever partition it is. There is none
    /// if the key never had one, or if that is a tombstone or has expired.
    pub async fn get(&self, topic: &str, key: impl AsRef<[u8]>) -> Result<Option<Record>> {
        let request =
            v1::GetRequest { topic: topic.into(), key: Bytes::copy_from_slice(key.as_ref()) };
        let v1::GetResponse { record, partition, topic_id } =
            call!(self, Reads, log.get(request)).await?;
        let topic = TopicRef { name: topic.into(), id: topic_id };
        record.map(|plain| Record::alone(topic, partition, &plain)).transpose()
    }
}

impl Record {
    /// A record borrows from a batch, so this one gets a batch of its own.
    fn alone(topic: TopicRef, partition: u32, plain: &v1::Record) -> Result<Record> {
        let mut builder = Builder::default();
        let headers = plain.headers.iter().map(|it| (&*it.key, it.value.as_deref()));
        builder.push(
            Timestamp(plain.event_time()),
            plain.key.as_deref(),
            plain.value.as_deref(),
            headers,
        );
        let mut batch = builder.into_batch();
        batch.header.base_offset = Offset(plain.offset);
        let records = batch.unpack(0)?;
        let origin = Arc::new(Origin {
            topic: Arc::new(topic),
            partition,
            epoch: 0,
            append_time: Timestamp(plain.append_time),
            bytes: records.bytes().clone(),
            claim: None,
        });
        Ok(Record::new(&origin, &records.iter().next().expect("one was pushed")?))
    }
}
