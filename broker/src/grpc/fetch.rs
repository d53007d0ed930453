//! Reading one partition into a reply, as stored batches or as plain records.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tidelog_proto::v1::{self, FetchRequest, FetchResponse, Format};
use tidelog_protocol::batch::Record;
use tidelog_protocol::{Offset, Position, Result, Timestamp};
use tokio::time::{Instant, sleep_until};

use super::Service;
use crate::broker::{Broker, Fetched, Start, Topic};

const DEFAULT_BYTES: u32 = 1 << 20;
const MAX_BYTES: u32 = 16 << 20;
const MAX_WAIT: Duration = Duration::from_secs(300);

/// The form and size of replies.
#[derive(Clone, Copy)]
pub struct Shape {
    format: Format,
    pub max_bytes: u64,
}

impl Shape {
    pub fn new(format: Format, max_bytes: u32) -> Shape {
        let max_bytes = if max_bytes == 0 { DEFAULT_BYTES } else { max_bytes.min(MAX_BYTES) };
        Shape { format, max_bytes: max_bytes.into() }
    }
}

/// A reader's place in one partition.
#[derive(Clone)]
pub struct Cursor {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub from: Start,
}

impl Cursor {
    /// Reads what is there now, and moves past it.
    pub fn read(&mut self, broker: &Broker, shape: Shape) -> Result<FetchResponse> {
        let fetched = broker.fetch(&self.topic, self.partition, self.from, shape.max_bytes)?;
        let mut response = FetchResponse {
            topic: self.topic.def.name().to_owned(),
            partition: self.partition,
            from_offset: fetched.from.0,
            next_offset: fetched.next.0,
            epoch: fetched.epoch,
            end_offset: fetched.end.0,
            ..FetchResponse::default()
        };
        match shape.format {
            Format::Records => unpack(broker, &fetched, shape.max_bytes, &mut response)?,
            Format::Batches => response.batches.extend(fetched.visible().map(|entry| v1::Batch {
                data: entry.bytes.clone(),
                append_time: entry.head.stamp.append_time.0,
            })),
        }
        let position = Position::Offset(Offset(response.next_offset));
        self.from = Start { position, epoch: response.epoch, ..self.from };
        Ok(response)
    }

    /// Ends when there is more to read after `last`, which this cursor returned.
    pub fn readable_after(&self, last: &FetchResponse) -> impl Future<Output = ()> + use<> {
        let readable = self.topic.readable_past(
            self.partition,
            Offset(last.next_offset),
            last.epoch,
            self.from.isolation,
        );
        readable.expect("the partition has been read")
    }
}

pub fn decode_from(position: Option<v1::Position>) -> Start {
    let position = position.unwrap_or_default();
    Start { epoch: position.epoch, position: position.into(), ..Start::default() }
}

pub async fn long_poll(service: &Service, request: FetchRequest) -> Result<FetchResponse> {
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.into()).min(MAX_WAIT);
    let shape = Shape::new(request.format(), request.max_bytes);
    let topic = service.broker.topic(&request.topic, &request.topic_id)?;
    let from = Start { isolation: request.isolation().into(), ..decode_from(request.from) };
    let mut cursor = Cursor { topic, partition: request.partition, from };
    loop {
        let share = service.replies.take(shape.max_bytes).await;
        let response;
        (response, cursor) = service.broker.run(move |it| (cursor.read(it, shape), cursor)).await;
        drop(share);
        let response = response?;
        if response.next_offset > response.from_offset {
            return Ok(response);
        }
        tokio::select! {
            biased;
            () = cursor.readable_after(&response) => {}
            () = sleep_until(deadline) => return Ok(response),
            () = service.stop.cancelled() => return Ok(response),
        }
    }
}

/// Fills in plain records. Batches grow when they are decompressed, so some may be left over.
fn unpack(
    broker: &Broker,
    fetched: &Fetched,
    max_bytes: u64,
    into: &mut FetchResponse,
) -> Result<()> {
    let mut bytes = 0;
    for entry in fetched.visible() {
        let left_over = broker.find_record(entry, |buffer, record| {
            if record.offset < fetched.from {
                return None;
            }
            let plain = plain_record(buffer, record, entry.head.stamp.append_time);
            bytes += plain.encoded_len() as u64 + RECORD_FRAMING;
            if bytes > max_bytes && !into.records.is_empty() {
                return Some(record.offset);
            }
            into.records.push(plain);
            None
        })?;
        if let Some(next) = left_over {
            into.next_offset = next.0;
            break;
        }
    }
    Ok(())
}

/// A field's tag and the usual length.
const RECORD_FRAMING: u64 = 3;

fn plain_record(buffer: &Bytes, record: Record, append_time: Timestamp) -> v1::Record {
    let share = |bytes: Option<&[u8]>| bytes.map(|bytes| buffer.slice_ref(bytes));
    let header = |(key, value): (&str, _)| v1::Header { key: key.to_owned(), value: share(value) };
    v1::Record {
        key: share(record.key),
        value: share(record.value),
        headers: record.headers.map(header).collect(),
        event_time: Some(record.event_time.0),
        offset: record.offset.0,
        append_time: append_time.0,
    }
}
