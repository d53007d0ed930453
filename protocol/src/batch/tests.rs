use kafka_protocol::records as kafka;
use proptest::prelude::*;

use super::*;
use crate::ErrorKind;
use crate::Offset;

const LIMIT: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
struct Owned {
    event_time: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

fn any_records() -> impl Strategy<Value = Vec<Owned>> {
    let bytes = || prop::option::of(prop::collection::vec(0..3u8, 0..200));
    let headers = prop::collection::vec(("[ab]{0,2}", bytes()), 0..3);
    let record = (any::<i64>(), bytes(), bytes(), headers)
        .prop_map(|(event_time, key, value, headers)| Owned { event_time, key, value, headers });
    prop::collection::vec(record, 1..20)
}

fn any_codec() -> impl Strategy<Value = Compression> {
    prop::sample::select(&Compression::ALL[..])
}

/// Records that shrink under every codec.
fn sample(count: i64) -> Vec<Owned> {
    let record = |n| Owned {
        event_time: 1_000 + n,
        key: Some(format!("key {n}").into_bytes()),
        value: Some(vec![b'x'; 100]),
        headers: vec![("from".into(), Some(b"test".to_vec()))],
    };
    (0..count).map(record).collect()
}

fn encode(records: &[Owned], codec: Compression) -> Bytes {
    let mut builder = Builder::default();
    for Owned { event_time, key, value, headers } in records {
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_deref()));
        builder.push(Timestamp(*event_time), key.as_deref(), value.as_deref(), headers);
    }
    builder.finish(codec, Producer::NONE)
}

fn decode(bytes: Bytes) -> Vec<(u64, Owned)> {
    let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let records = Batch::parse(bytes).unwrap().unpack(LIMIT).unwrap();
    let records = records.iter().map(Result::unwrap).map(|record| {
        let headers = record.headers.map(|(name, value)| (name.to_owned(), own(value))).collect();
        let (key, value) = (own(record.key), own(record.value));
        (record.offset.0, Owned { event_time: record.event_time.0, key, value, headers })
    });
    records.collect()
}

fn numbered(records: Vec<Owned>) -> Vec<(u64, Owned)> {
    (0..).zip(records).collect()
}

fn refusal(header: Header, body: Bytes) -> String {
    let error = Batch::new(header, body).validate(LIMIT, |_, _| {}).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidBatch);
    error.to_string()
}

proptest! {
    #[test]
    fn records_come_back_as_they_went_in(records in any_records(), codec in any_codec()) {
        let bytes = encode(&records, codec);
        let mut batch = Batch::parse(bytes.clone()).unwrap();
        let mut times = Vec::new();
        let contents = batch.validate(LIMIT, |_, record| times.push(record.event_time.0)).unwrap();
        prop_assert!(contents.is_portable);
        prop_assert_eq!(times, Vec::from_iter(records.iter().map(|record| record.event_time)));
        prop_assert_eq!(batch.to_bytes(), bytes.clone());
        prop_assert_eq!(decode(bytes), numbered(records));
    }

    #[test]
    fn retained_records_keep_their_offsets(records in any_records(), codec in any_codec(), mask: u32) {
        let keep = |offset: u64| mask >> offset & 1 == 1;
        let batch = Batch::parse(encode(&records, codec)).unwrap();
        let unpacked = batch.unpack(LIMIT).unwrap();
 let batch = batch.retain(&unpacked, |record| keep(record.offset.0)).unwrap();
        prop_assert_eq!(batch.header.end_offset(), Offset(records.len() as u64));
        let expected: Vec<_> = numbered(records).into_iter().filter(|(n, _)| keep(*n)).collect();
        prop_assert_eq!(decode(batch.to_bytes()), expected);
    }

    #[test]
    fn a_mangled_body_is_refused_or_readable(codec in any_codec(), at: prop::sample::Index, byte: u8) {
        let batch = Batch::parse(encode(&sample(5), codec)).unwrap();
        let mut body = batch.body.to_vec();
        *at.get_mut(&mut body) = byte;
        let mut batch = Batch::new(batch.header, body.into());
        if batch.validate(LIMIT, |_, _| {}).is_ok() {
            prop_assert_eq!(decode(batch.to_bytes()).len(), 5);
        }
    }
}

#[test]
fn another_implementation_reads_our_batches_and_we_read_its() {
    use kafka::Compression as Theirs;
    let theirs = [Theirs::None, Theirs::Gzip, Theirs::Snappy, Theirs::Lz4, Theirs::Zstd];
    for (codec, compression) in Compression::ALL.into_iter().zip(theirs) {
        let read = kafka::RecordBatchDecoder::decode(&mut encode(&sample(500), codec)).unwrap();
        assert_eq!(read.compression, compression);

        let mut written = bytes::BytesMut::new();
        let options = kafka::RecordEncodeOptions { version: 2, compression };
        kafka::RecordBatchEncoder::encode(&mut written, &read.records, &options).unwrap();
        assert_eq!(decode(written.freeze()), numbered(sample(500)), "{codec}");
    }
}

#[test]
fn a_batch_cut_at_any_byte_is_refused() {
    let bytes = encode(&sample(3), Compression::None);
    for len in 0..bytes.len() {
        assert_eq!(Batch::parse(bytes.slice(..len)).unwrap_err().kind(), ErrorKind::InvalidBatch);
    }
}

#[test]
fn a_flipped_bit_is_refused_unless_the_broker_sets_that_field() {
    let bytes = encode(&sample(2), Compression::None);
    for at in (8..12).chain(16..bytes.len()) {
        let mut flipped = bytes.to_vec();
        flipped[at] ^= 0x10;
        assert!(Batch::parse(flipped.into()).is_err(), "byte {at}");
    }
}

#[test]
fn a_header_that_disagrees_with_its_records_is_refused() {
    let Batch { header, body } = Batch::parse(encode(&sample(3), Compression::None)).unwrap();
    let with = |count, span| refusal(Header { count, span, ..header }, body.clone());
    assert!(with(3, 4).contains("3 records but spans 4"));
    assert!(with(4, 4).contains("record 3 of 4"));
    assert!(with(2, 2).contains("more data follows"));
    assert!(refusal(Header { flags: 1 << 5, ..header }, body.clone()).contains("only a broker"));

    let first = Batch::parse(encode(&sample(1), Compression::None)).unwrap().body;
    let twice = [&first[..], &first].concat().into();
    assert!(refusal(Header { count: 2, span: 2, ..header }, twice).contains("out of turn"));
}

#[test]
fn a_wrong_largest_time_is_corrected() {
    let good = encode(&sample(3), Compression::Lz4);
    let Batch { header, body } = Batch::parse(good.clone()).unwrap();
    let mut batch = Batch::new(Header { max_event_time: Timestamp(-1), ..header }, body);
    batch.validate(LIMIT, |_, _| {}).unwrap();
    assert_eq!(batch.to_bytes(), good);
}
