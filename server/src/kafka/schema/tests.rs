//! The validator against the decoder that it guards, on requests made up from each API's fields.

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::writer::{Writer, decode, for_each_api};
use super::*;
use crate::kafka::api::table::APIS;
use crate::kafka::dispatch::Api;

const SEEDS: u64 = 300;
/// More than any item takes once decoded. None takes less than a byte on the wire.
const MEMORY_PER_BYTE: u64 = 512;
/// For an error, which may carry a backtrace.
const MEMORY_FOR_ANY: u64 = 64 << 10;

impl Writer {
    /// Writes something like a large count or a null over, between or instead of the bytes.
    fn mutate(&mut self) {
        let junk: [&[u8]; 8] = [
            &[],
            &[self.random.u8(..)],
            &[0],
            &[0xff; 4],
            &[0xff, 0x7f],
            &[0xff, 0xff, 0x03],
            &[0, 0, 0x7f, 0x7f],
            &[0, 0x0f, 0, 0],
        ];
        let (junk, at) =
            (self.random.choice(junk).unwrap(), self.random.usize(..=self.bytes.len()));
        let replaced = self.random.choice([0, 1, junk.len(), junk.len()]).unwrap();
        self.bytes.splice(at..self.bytes.len().min(at + replaced), junk.iter().copied());
    }
}

#[test]
fn each_api_states_just_the_fields_that_its_decoder_reads() {
    fn check<A: Api + Request>(version: i16) {
        for seed in 0..SEEDS / 10 {
            let Writer { bytes, is_flexible, .. } = Writer::request::<A>(version, seed, 100);
            let case = format!("API {} version {version} seed {seed}", A::KEY);
            let mut again = Vec::from_iter(is_flexible.then_some(0));
            let request = decode::<A>(version, Bytes::from(bytes.clone())).expect(&case);
            request.encode(&mut again, version).expect(&case);
            assert_eq!(again, bytes, "{case}");
        }
    }
    for_each_api!(check);
}

#[test]
fn a_mutated_request_never_takes_memory_out_of_proportion_to_its_size() {
    fn check<A: Api + Request>(version: i16) {
        let mut decoded = 0;
        for seed in 0..SEEDS {
            let mut writer =
                Writer::request::<A>(version, seed, if seed % 2 == 0 { 0 } else { 100 });
            (0..=seed % 3).for_each(|_| writer.mutate());
            let bytes = Bytes::from(writer.bytes);
            let memory = allocation_counter::measure(|| {
                decoded += u64::from(decode::<A>(version, bytes.clone()).is_ok());
            });
            assert!(
                memory.bytes_max <= MEMORY_FOR_ANY + MEMORY_PER_BYTE * bytes.len() as u64,
                "API {} version {version} seed {seed}: {memory:?} for {bytes:?}",
                A::KEY
            );
        }
        assert!(decoded > 0, "no case of API {} version {version} was decoded", A::KEY);
    }
    for_each_api!(check);
}

#[test]
fn items_cannot_hide_from_the_limit_inside_a_tag() {
    fn varint(value: usize) -> [u8; 3] {
        [value as u8 | 0x80, (value >> 7) as u8 | 0x80, (value >> 14) as u8]
    }
    let tagged = |number, payload: &[u8]| [&[number][..], &varint(payload.len()), payload].concat();
    let mut replica_state = [&[0; 12][..], &varint(MAX_ITEMS + 1)].concat();
    (0..=MAX_ITEMS).for_each(|number| replica_state.extend(varint(number).into_iter().chain([0])));
    let replica_state = tagged(1, &replica_state);
    let after_a_null_cluster_id = tagged(0, &[&[0][..], &replica_state].concat());

    // The header's tags, six numbers, two empty arrays and an empty rack.
    let fetch = [&[0; 22][..], &[1; 3]].concat();
    let decodes = |tags: &[&[u8]]| {
        let body = [&fetch, &[tags.len() as u8][..], &tags.concat()].concat();
        decode::<FetchRequest>(15, body.into()).is_ok()
    };
    assert!(decodes(&[&tagged(0, b"\x03id"), &tagged(1, &[0; 13])]));
    assert!(!decodes(&[&replica_state]));
    assert!(!decodes(&[&after_a_null_cluster_id, &tagged(9, &[])]));
}

#[test]
fn a_tags_number_has_31_bits() {
    for (last_byte, is_valid) in [(0x07, true), (0x08, false)] {
        let tags = [1, 0x80, 0x80, 0x80, 0x80, last_byte, 0];
        assert_eq!(Validator::new(&tags, 0, true).structure(&[]).is_ok(), is_valid);
    }
}

#[test]
fn the_error_names_the_malformed_field() {
    // No transactional id, acks, a timeout, the topic `t`, and its partition 0 without the records.
    let body = b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0\0\0\0\x09";
    assert_eq!(
        decode::<ProduceRequest>(3, Bytes::from_static(body)).unwrap_err().to_string(),
        "its Produce request is malformed: it announces more bytes than it has, \
         at topic_data.partition_data.records"
    );
}
