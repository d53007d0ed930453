//! Reading one partition into a reply, as stored batches or as plain records.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};
use tidelog_proto::to_status;
use tidelog_proto::v1::{self, FetchRequest, FetchResponse, Format};
use tidelog_protocol::batch::{Headers, NewHeader, Record};
use tidelog_protocol::{Offset, Position, Result, Timestamp};
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::Service;
use super::wire::{Inbound, Outbound};
use crate::access::{Access, Direction};
use crate::broker::{Fetched, Room, Start, Topic};
use crate::log::Entry;
use crate::net::{Packet, Purse};

const DEFAULT_BYTES: u32 = 1 << 20;
const MAX_BYTES: u32 = 16 << 20;
const MAX_WAIT: Duration = Duration::from_secs(300);

/// The numbers of `FetchResponse.records`, `FetchResponse.batches` and `Batch.data`.
const RECORDS_FIELD: u32 = 3;
const BATCHES_FIELD: u32 = 4;
const DATA_FIELD: u32 = 1;
/// Those of `Record.headers`, `Header.key` and `Header.value`.
const HEADERS_FIELD: u32 = 3;
const KEY_FIELD: u32 = 1;
const VALUE_FIELD: u32 = 2;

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

    fn room(self, purse: &mut Purse) -> Room<'_> {
        Room { max_bytes: self.max_bytes, may_use: Box::new(|bytes| purse.spend(bytes)) }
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
    pub fn read(&mut self, broker: &Access, shape: Shape, purse: &mut Purse) -> Result<Page> {
        let fetched = broker.fetch(&self.topic, self.partition, self.from, shape.room(purse))?;
        self.pass(&fetched, broker, shape, purse)
    }

    /// The same without blocking, if that can be done. Plain records may have to be decompressed.
    pub fn read_from_memory(
        &mut self,
        broker: &Access,
        shape: Shape,
        purse: &mut Purse,
    ) -> Option<Result<Page>> {
        let room = (shape.format == Format::Batches).then(|| shape.room(purse))?;
        let fetched = broker.fetch_from_memory(&self.topic, self.partition, self.from, room)?;
        Some(self.pass(&fetched, broker, shape, purse))
    }

    fn pass(
        &mut self,
        fetched: &Fetched,
        broker: &Access,
        shape: Shape,
        purse: &mut Purse,
    ) -> Result<Page> {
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
            Format::Records => unpack(broker, fetched, shape.max_bytes, purse, &mut page)?,
            Format::Batches => fetched.visible().for_each(|it| push_batch(it, &mut page.records)),
        }
        let sent =
            fetched.visible().filter(|it| it.head.batch.base_offset.0 < page.head.next_offset);
        let records = sent
            .map(|it| it.head.records())
            .sum::<u64>()
            .min(page.head.next_offset - fetched.from.0);
        broker.note_sent(&self.topic, records, page.records.len() as u64);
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
        let rights_changed = service.broker.rights_changed();
        service.stop.run_until_cancelled(service.broker.pace(Direction::Fetch)).await;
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
                        () = rights_changed => {}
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
    open_field(BATCHES_FIELD, rest.encoded_len() + field_len(bytes.len()), &mut into.tail);
    rest.encode(&mut into.tail).expect("a vector grows");
    open_field(DATA_FIELD, bytes.len(), &mut into.tail);
    into.push_frame(bytes.clone());
}

/// Fills in plain records. Batches grow when they are decompressed, so some may be left over.
fn unpack(
    broker: &Access,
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
            let plain = Plain::new(buffer, record, entry.head.stamp.append_time);
            let len = (out.len() + field_len(plain.len)) as u64;
            // Memory is asked for in growing steps, as the vector does.
            let more = if len > paid { (len - paid).max(paid) } else { 0 };
            if (len > max_bytes && !out.is_empty()) || !purse.spend(more) {
                return Some(record.offset);
            }
            paid += more;
            plain.encode(out);
            None
        })?;
        if let Some(next) = left_over {
            page.head.next_offset = next.0;
            break;
        }
    }
    Ok(())
}

/// A record on its way into a reply. Its headers go there straight from the batch, since two bytes of
/// each would be over fifty in a list.
struct Plain<'a> {
    rest: v1::Record,
    headers: Headers<'a>,
    len: usize,
}

impl<'a> Plain<'a> {
    fn new(buffer: &Bytes, record: Record<'a>, append_time: Timestamp) -> Plain<'a> {
        let share = |bytes: Option<&[u8]>| bytes.map(|bytes| buffer.slice_ref(bytes));
        let rest = v1::Record {
            key: share(record.key),
            value: share(record.value),
            headers: Vec::new(),
            event_time: Some(record.event_time.0),
            offset: record.offset.0,
            append_time: append_time.0,
        };
        let headers: usize = record.headers.map(|header| field_len(header_len(header))).sum();
        Plain { len: rest.encoded_len() + headers, rest, headers: record.headers }
    }

    fn encode(self, out: &mut Vec<u8>) {
        out.reserve(field_len(self.len));
        open_field(RECORDS_FIELD, self.len, out);
        self.rest.encode(out).expect("a vector grows");
        for header in self.headers {
            open_field(HEADERS_FIELD, header_len(header), out);
            for (number, bytes) in header_fields(header) {
                open_field(number, bytes.len(), out);
                out.extend_from_slice(bytes);
            }
        }
    }
}

fn header_fields((key, value): NewHeader<'_>) -> impl Iterator<Item = (u32, &[u8])> {
    let key = (!key.is_empty()).then_some((KEY_FIELD, key.as_bytes()));
    key.into_iter().chain(value.map(|value| (VALUE_FIELD, value)))
}

fn header_len(header: NewHeader) -> usize {
    header_fields(header).map(|(_, bytes)| field_len(bytes.len())).sum()
}

/// The size of a field that holds `len` bytes, and has a number below 16.
fn field_len(len: usize) -> usize {
    1 + encoded_len_varint(len as u64) + len
}

fn open_field(number: u32, len: usize, out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(len as u64, out);
}

#[cfg(test)]
mod tests {
    use tidelog_protocol::batch::Builder;

    use super::*;

    #[test]
    fn a_record_of_many_headers_takes_no_more_memory_than_its_reply() {
        let headers =
            [("", None), ("k", None), ("", Some(&b""[..])), ("k", Some(b"v"))].repeat(999);
        let mut builder = Builder::default();
        builder.push(Timestamp(7), None, Some(b"value"), headers.iter().copied());
        let (records, mut out) = (builder.into_batch().unpack(0).unwrap(), Vec::new());
        let record = records.iter().next().unwrap().unwrap();
        let memory = allocation_counter::measure(|| {
            Plain::new(records.bytes(), record, Timestamp(8)).encode(&mut out);
        });
        assert!(memory.bytes_max <= out.len() as u64 + 100, "{memory:?}");

        let plain = FetchResponse::decode(&out[..]).unwrap().records.remove(0);
        assert_eq!((plain.value(), plain.append_time), (&b"value"[..], 8));
        assert!(plain.headers.iter().map(|it| (&*it.key, it.value.as_deref())).eq(headers));
    }
}
