//! Reading one partition into a reply, as stored batches or as plain records.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, message};
use tidelog_proto::to_status;
use tidelog_proto::v1::{self, FetchRequest, FetchResponse, Format};
use tidelog_protocol::batch::Record;
use tidelog_protocol::{Offset, Position, Result, Timestamp};
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::Service;
use super::wire::{Inbound, Outbound, Packet};
use crate::broker::{Broker, Fetched, Room, Start, Topic};
use crate::log::Entry;
use crate::net::Purse;

const DEFAULT_BYTES: u32 = 1 << 20;
const MAX_BYTES: u32 = 16 << 20;
const MAX_WAIT: Duration = Duration::from_secs(300);

/// The numbers of `FetchResponse.records`, `FetchResponse.batches` and `Batch.data`.
const RECORDS_FIELD: u32 = 3;
const BATCHES_FIELD: u32 = 4;
const DATA_FIELD: u32 = 1;

/// A reply, whose records or batches are encoded already.
#[derive(Default)]
pub struct Page {
    pub head: FetchResponse,
    pub records: Packet,
}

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
    pub fn read(&mut self, broker: &Broker, shape: Shape, purse: &mut Purse) -> Result<Page> {
        let room =
            Room { max_bytes: shape.max_bytes, may_use: Box::new(|bytes| purse.spend(bytes)) };
        let fetched = broker.fetch(&self.topic, self.partition, self.from, room)?;
        let head = FetchResponse {
            topic: self.topic.def.name().to_owned(),
            partition: self.partition,
            from_offset: fetched.from.0,
            next_offset: fetched.next.0,
            epoch: fetched.epoch,
            end_offset: fetched.end.0,
            ..FetchResponse::default()
        };
        let mut page = Page { head, records: Packet::default() };
        match shape.format {
            Format::Records => unpack(broker, &fetched, shape.max_bytes, purse, &mut page)?,
            Format::Batches => fetched.visible().for_each(|it| push_batch(it, &mut page.records)),
        }
        let position = Position::Offset(Offset(page.head.next_offset));
        self.from = Start { position, epoch: page.head.epoch, ..self.from };
        Ok(page)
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

pub async fn long_poll(
    service: &Service,
    mut inbound: Inbound,
    outbound: &Outbound,
) -> Result<(), Status> {
    let (request, _shares): (FetchRequest, _) = inbound.only().await?.decode(&inbound.peer).await?;
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.into()).min(MAX_WAIT);
    let shape = Shape::new(request.format(), request.max_bytes);
    let topic = service.broker.topic(&request.topic, &request.topic_id).map_err(to_status)?;
    let from = Start { isolation: request.isolation().into(), ..decode_from(request.from) };
    let mut cursor = Cursor { topic, partition: request.partition, from };
    let mut lacked = 0;
    let (page, share) = loop {
        let mut purse = Purse::open(&outbound.account, lacked).await;
        let page;
        (page, cursor, purse) =
            service.broker.run(move |it| (cursor.read(it, shape, &mut purse), cursor, purse)).await;
        lacked = purse.lacked();
        let (page, share) = (page.map_err(to_status)?, purse.into_share());
        if page.head.next_offset > page.head.from_offset {
            break (page, share);
        }
        if lacked == 0 {
            tokio::select! {
            biased;
            () = cursor.readable_after(&page.head) => {}
            () = sleep_until(deadline) => break (page, share),
            () = service.stop.cancelled() => break (page, share),
            }
        }
    };
    let mut packet = Packet::default();
    packet.push_message(&page.head, page.records);
    outbound.send(packet, share);
    Ok(())
}

/// The batch goes last in its message, and so need not be copied.
fn push_batch(Entry { head, bytes }: &Entry, into: &mut Packet) {
    let rest = v1::Batch { append_time: head.stamp.append_time.0, data: Bytes::new() };
    let (out, len) = (&mut into.tail, bytes.len() as u64);
    encode_key(BATCHES_FIELD, WireType::LengthDelimited, out);
    encode_varint((rest.encoded_len() + 1 + encoded_len_varint(len)) as u64 + len, out);
    rest.encode(out).expect("a vector grows");
    encode_key(DATA_FIELD, WireType::LengthDelimited, out);
    encode_varint(len, out);
    into.push(bytes.clone());
}

/// Fills in plain records. Batches grow when they are decompressed, so some may be left over.
fn unpack(
    broker: &Broker,
    fetched: &Fetched,
    max_bytes: u64,
    purse: &mut Purse,
    page: &mut Page,
) -> Result<()> {
    let (out, mut paid) = (&mut page.records.tail, 0);
    for entry in fetched.visible() {
        let left_over = broker.find_record(entry, |buffer, record| {
            if record.offset < fetched.from {
                return None;
            }
            let plain = plain_record(buffer, record, entry.head.stamp.append_time);
            let len = (out.len() + message::encoded_len(RECORDS_FIELD, &plain)) as u64;
            // Memory is asked for in growing steps, as the vector does.
            let more = if len > paid { (len - paid).max(paid) } else { 0 };
            if (len > max_bytes && !out.is_empty()) || !purse.spend(more) {
                return Some(record.offset);
            }
            paid += more;
            message::encode(RECORDS_FIELD, &plain, out);
            None
        })?;
        if let Some(next) = left_over {
            page.head.next_offset = next.0;
            break;
        }
    }
    Ok(())
}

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
