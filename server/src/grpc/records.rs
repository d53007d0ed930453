//! Puts what was fetched into a reply: as stored batches, as batches of the records that a filter picks,
//! or as plain records.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};
use tidelog_proto::v1::{self, Format};
use tidelog_protocol::batch::{Batch, HEADER_LEN, Headers, NewHeader, Record};
use tidelog_protocol::{Compression, Offset, Result, Timestamp};

use crate::net::{Packet, Purse};
use tidelog_broker::Fetched;
use tidelog_broker::access::Access;
use tidelog_broker::filter::{Filter, Shift};
use tidelog_storage::log::Entry;

/// The numbers of `FetchResponse.records`, `FetchResponse.batches` and `Batch.data`.
const RECORDS_FIELD: u32 = 3;
const BATCHES_FIELD: u32 = 4;
const DATA_FIELD: u32 = 1;
/// Those of `Record.headers`, `Header.key` and `Header.value`.
const HEADERS_FIELD: u32 = 3;
const KEY_FIELD: u32 = 1;
const VALUE_FIELD: u32 = 2;

/// The records of one reply.
pub struct Load<'a> {
    pub packet: Packet,
    pub records: u64,
    /// Where to read next. Batches grow when they are decompressed, so some may be left over.
    pub next: Offset,
    pub filter_report: Option<v1::FilterReport>,
    max_bytes: u64,
    purse: &'a mut Purse,
    paid: u64,
}

impl<'a> Load<'a> {
    pub fn of(
        broker: &Access,
        fetched: &Fetched,
        format: Format,
        (filter, topic): (&Filter, &str),
        max_bytes: u64,
        purse: &'a mut Purse,
    ) -> Result<Load<'a>> {
        let mut load = Load {
            packet: Packet::default(),
            records: 0,
            next: fetched.next,
            filter_report: None,
            max_bytes,
            purse,
            paid: 0,
        };
        if format == Format::Batches && filter.picks_all() {
            fetched.visible().for_each(|it| load.push_stored(it));
            load.records = load.records.min(fetched.next.since(fetched.from));
            return Ok(load);
        }
        let mut shift = Shift::new(filter, topic);
        for entry in fetched.visible() {
            let (append_time, before, mut picked) =
                (entry.head.stamp.append_time, load.records, Vec::new());
            let left_over = broker.find_record(entry, |buffer, record| {
                let is_done = record.offset < fetched.from
                    || match shift.picks(&record, append_time) {
                        Some(true) if format == Format::Batches => load.pick(record, &mut picked),
                        Some(true) => load.push_plain(Plain::new(buffer, record, append_time)),
                        verdict => verdict.is_some(),
                    };
                (!is_done).then_some(record.offset)
            })?;
            if !picked.is_empty() {
                load.push_picked(entry, (load.records - before) as u32, picked.into());
            }
            if let Some(next) = left_over {
                load.next = next;
                break;
            }
        }
        load.filter_report =
            shift.missing_paths().map(|missing_paths| v1::FilterReport { missing_paths });
        Ok(load)
    }

    /// Counts a record that makes the reply `more` bytes longer, unless that is too long.
    fn admit(&mut self, more: usize) -> bool {
        let len = (self.packet.len() + more) as u64;
        // Memory is asked for in growing steps, as a vector does.
        let due = if len > self.paid { (len - self.paid).max(self.paid) } else { 0 };
        if (len > self.max_bytes && self.records > 0) || !self.purse.spend(due) {
            return false;
        }
        (self.paid, self.records) = (self.paid + due, self.records + 1);
        true
    }

    fn push_plain(&mut self, plain: Plain) -> bool {
        self.admit(field_len(plain.len)).then(|| plain.encode(&mut self.packet.tail)).is_some()
    }

    fn pick(&mut self, record: Record, picked: &mut Vec<u8>) -> bool {
        let bytes = record.encoded();
        self.admit(HEADER_LEN + picked.len() + bytes.len()).then(|| picked.extend(bytes)).is_some()
    }

    /// The batch goes last in its message, and so need not be copied.
    fn open_batch(&mut self, append_time: Timestamp, len: usize) {
        let (rest, out) =
            (v1::Batch { append_time: append_time.0, data: Bytes::new() }, &mut self.packet.tail);
        open_field(BATCHES_FIELD, rest.encoded_len() + field_len(len), out);
        rest.encode(out).expect("a vector grows");
        open_field(DATA_FIELD, len, out);
    }

    fn push_stored(&mut self, Entry { head, bytes }: &Entry) {
        self.open_batch(head.stamp.append_time, bytes.len());
        self.packet.push_frame(bytes.clone());
        self.records += head.records();
    }

    /// It has gaps, as if it had been compacted.
    fn push_picked(&mut self, Entry { head, .. }: &Entry, count: u32, body: Bytes) {
        let mut header = head.batch;
        (header.count, header.compression) = (count, Compression::None);
        let Batch { header, body } = Batch::new(header, body);
        self.open_batch(head.stamp.append_time, header.batch_len());
        self.packet.tail.extend(header.encode());
        self.packet.push_frame(body);
    }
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

        let plain = v1::FetchResponse::decode(&out[..]).unwrap().records.remove(0);
        assert_eq!((plain.value(), plain.append_time), (&b"value"[..], 8));
        assert!(plain.headers.iter().map(|it| (&*it.key, it.value.as_deref())).eq(headers));
    }
}
