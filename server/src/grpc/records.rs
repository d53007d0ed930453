//! Encodes one partition's `FetchResponse`: as stored batches, as batches of the records that a filter
//! picks, or as plain records. The records are written by hand, so that batches need not be copied.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};
use tidelog_broker::QueuedRecord;
use tidelog_broker::filter::Filter;
use tidelog_broker::memory::ReplyBudget;
use tidelog_broker::reader::{PartitionRead, Sent, StoredRecord};
use tidelog_proto::v1::{self, FetchResponse, Format};
use tidelog_protocol::batch::{Batch, HEADER_LEN, Headers, NewHeader, Record};
use tidelog_protocol::{Compression, Error, Result, Timestamp};
use tidelog_storage::log::{Compacted, Entry, Head};

use crate::net::Packet;

const DEFAULT_BYTES: u32 = 1 << 20;
const MAX_BYTES: u32 = 16 << 20;

/// The field numbers of `FetchResponse.records`, `FetchResponse.batches` and `Batch.data`.
const RECORDS_FIELD: u32 = 3;
const BATCHES_FIELD: u32 = 4;
const DATA_FIELD: u32 = 1;
/// The field numbers of `Record.headers`, `Header.key` and `Header.value`.
const HEADERS_FIELD: u32 = 3;
const KEY_FIELD: u32 = 1;
const VALUE_FIELD: u32 = 2;

#[derive(Default)]
pub struct Response {
    /// Every field but the records or batches.
    pub head: FetchResponse,
    /// The records or batches, as further fields of the same message.
    pub records: Packet,
}

impl Response {
    pub fn failure(topic: String, partition: u32, error: Error) -> Response {
        let error = Some(error.into());
        let head = FetchResponse { topic, partition, error, ..FetchResponse::default() };
        Response { head, ..Response::default() }
    }
}

/// The form and size that a client wants its responses in.
#[derive(Clone, Copy)]
pub struct Encoding {
    format: Format,
    pub max_bytes: u64,
    pub has_filter: bool,
}

impl Encoding {
    pub fn new(format: Format, max_bytes: u32, filter: &Filter) -> Encoding {
        let max_bytes = if max_bytes == 0 { DEFAULT_BYTES } else { max_bytes.min(MAX_BYTES) };
        Encoding { format, max_bytes: max_bytes.into(), has_filter: !filter.picks_all() }
    }

    pub fn decodes(&self) -> bool {
        self.format != Format::Batches || self.has_filter
    }

    pub fn encode(&self, read: &mut PartitionRead) -> Result<(Response, Sent)> {
        let mut writer = RecordWriter { max_bytes: self.max_bytes, ..RecordWriter::default() };
        if self.decodes() {
            // Batches grow when they are decompressed, so some records may be left for the next response.
            read.for_each_record(|stored, budget| match self.format {
                Format::Batches => writer.push_picked(stored, budget),
                _ => writer.push_plain(stored, budget),
            })?;
            writer.close_picked();
        } else {
            read.fetched.visible().for_each(|entry| writer.push_stored(entry));
            // The first batch may begin before the cursor.
            writer.records = writer.records.min(read.next.since(read.fetched.from));
        }
        let head = FetchResponse {
            topic: read.cursor.topic.def.name().to_owned(),
            partition: read.cursor.partition,
            from_offset: read.fetched.from.0,
            next_offset: read.next.0,
            epoch: read.fetched.epoch,
            end_offset: read.fetched.end.0,
            filter_report: (read.missing_paths.take())
                .map(|missing_paths| v1::FilterReport { missing_paths }),
            compaction: encode_compaction(read.fetched.compacted),
            ..FetchResponse::default()
        };
        let sent = Sent { records: writer.records, bytes: writer.packet.len() as u64 };
        Ok((Response { head, records: writer.packet }, sent))
    }
}

fn encode_compaction(compacted: Compacted) -> Option<v1::Compaction> {
    (compacted != Compacted::default()).then_some(v1::Compaction {
        compacted_to: compacted.cleaned_to.0,
        tombstones_purged_to: compacted.purged_to.0,
        tombstones_purged_at: compacted.purged_at.0,
    })
}

#[derive(Default)]
struct RecordWriter {
    packet: Packet,
    records: u64,
    max_bytes: u64,
    /// What the budget has paid for copies so far.
    paid_bytes: u64,
    picked: Option<PickedBatch>,
}

/// The records that the filter has picked so far from one stored batch.
struct PickedBatch {
    head: Head,
    count: u32,
    body: Vec<u8>,
}

impl RecordWriter {
    /// Counts a record that makes the response `more` bytes longer, if there is room and memory for it.
    fn admit(&mut self, more: usize, budget: &mut ReplyBudget) -> bool {
        let (len, paid) = ((self.packet.len() + more) as u64, self.paid_bytes);
        // The budget pays in steps that double, as the buffer's capacity does.
        let due = if len > paid { (len - paid).max(paid) } else { 0 };
        if (len > self.max_bytes && self.records > 0) || !budget.spend(due) {
            return false;
        }
        (self.paid_bytes, self.records) = (paid + due, self.records + 1);
        true
    }

    fn push_plain(&mut self, stored: StoredRecord, budget: &mut ReplyBudget) -> bool {
        let plain = Plain::new(stored.buffer, stored.record, stored.head.stamp.append_time);
        let is_admitted = self.admit(field_len(plain.len), budget);
        if is_admitted {
            plain.encode(&mut self.packet.tail);
        }
        is_admitted
    }

    fn push_picked(&mut self, stored: StoredRecord, budget: &mut ReplyBudget) -> bool {
        let (head, bytes) = (*stored.head, stored.record.encoded());
        let base_offset = head.batch.base_offset;
        if self.picked.as_ref().is_some_and(|it| it.head.batch.base_offset != base_offset) {
            self.close_picked();
        }
        let body_len = self.picked.as_ref().map_or(0, |it| it.body.len());
        let is_admitted = self.admit(HEADER_LEN + body_len + bytes.len(), budget);
        if is_admitted {
            let picked =
                self.picked.get_or_insert(PickedBatch { head, count: 0, body: Vec::new() });
            picked.count += 1;
            picked.body.extend(bytes);
        }
        is_admitted
    }

    /// Writes the picked records as a batch with gaps, as if it had been compacted.
    fn close_picked(&mut self) {
        let Some(PickedBatch { head, count, body }) = self.picked.take() else { return };
        let mut header = head.batch;
        (header.count, header.compression) = (count, Compression::None);
        let Batch { header, body } = Batch::new(header, body.into());
        self.open_batch(head.stamp.append_time, header.batch_len());
        self.packet.tail.extend(header.encode());
        self.packet.push_frame(body);
    }

    fn push_stored(&mut self, Entry { head, bytes }: &Entry) {
        self.open_batch(head.stamp.append_time, bytes.len());
        self.packet.push_frame(bytes.clone());
        self.records += head.records();
    }

    /// Writes a `Batch` message up to its `len` bytes of data, which go last so that they need no copy.
    fn open_batch(&mut self, append_time: Timestamp, len: usize) {
        let rest = v1::Batch { append_time: append_time.0, data: Bytes::new() };
        let out = &mut self.packet.tail;
        open_field(BATCHES_FIELD, rest.encoded_len() + field_len(len), out);
        rest.encode(out).expect("a vector grows");
        open_field(DATA_FIELD, len, out);
    }
}

/// A plain record that is about to be written. Its headers are written straight from the batch, because
/// a header of two bytes would take over fifty in a `v1::Record`.
pub struct Plain<'a> {
    rest: v1::Record,
    headers: Headers<'a>,
    pub len: usize,
}

impl<'a> Plain<'a> {
    fn new(buffer: &Bytes, record: Record<'a>, append_time: Timestamp) -> Plain<'a> {
        let slice = |bytes: Option<&[u8]>| bytes.map(|bytes| buffer.slice_ref(bytes));
        let rest = v1::Record {
            key: slice(record.key),
            value: slice(record.value),
            headers: Vec::new(),
            event_time: Some(record.event_time.0),
            offset: record.offset.0,
            append_time: append_time.0,
        };
        Plain::with_headers(rest, record.headers)
    }

    pub fn of_queued(record: &'a QueuedRecord) -> Plain<'a> {
        let rest = v1::Record {
            key: record.key.clone(),
            value: record.value.clone(),
            headers: Vec::new(),
            event_time: Some(record.event_time.0),
            offset: record.offset.0,
            append_time: record.append_time.0,
        };
        Plain::with_headers(rest, record.headers())
    }

    fn with_headers(rest: v1::Record, headers: Headers<'a>) -> Plain<'a> {
        let headers_len: usize = headers.map(|header| field_len(header_len(header))).sum();
        Plain { len: rest.encoded_len() + headers_len, rest, headers }
    }

    pub fn encode(self, out: &mut Vec<u8>) {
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
pub fn field_len(len: usize) -> usize {
    1 + encoded_len_varint(len as u64) + len
}

pub fn open_field(number: u32, len: usize, out: &mut Vec<u8>) {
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

        let plain = v1::FetchResponse::decode(&out[..]).unwrap().records.remove(0);
        assert_eq!((plain.value(), plain.append_time), (&b"value"[..], 8));
        assert!(plain.headers.iter().map(|it| (&*it.key, it.value.as_deref())).eq(headers));
    }
}
