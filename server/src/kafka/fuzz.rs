//! The fuzz target for the Kafka wire. An input's first byte says what the rest is.

use std::sync::LazyLock;

use bytes::{BufMut, Bytes};
use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use tidelog_coordinator::group::classic::embedded::TopicPartitions;
use tidelog_coordinator::group::classic::{ClassicGroup, ClassicMember};

use super::api::table::APIS;
use super::dispatch::{Api, Header};
use super::frame::{Frames, MIN_REQUEST_BYTES};
use super::schema::writer::{Writer, decode, for_each_api, validate};
use crate::net::PoolHandle;

/// The size of the reads, and then a connection's bytes.
const CONNECTION: u8 = 0;
/// What a member of a classic group says of itself, or is assigned.
const METADATA: u8 = 1;
/// One request, without its length.
const REQUEST: u8 = 2;

const MAX_REQUEST_BYTES: usize = 10_000;
/// An error may carry a backtrace.
const ERROR_BYTES: u64 = 64 << 10;

/// One version of one API.
struct Served {
    id: (i16, i16),
    generate: fn(i16, u64, u8) -> Writer,
    check: fn(i16, Bytes) -> bool,
}

static SERVED: LazyLock<Vec<Served>> = LazyLock::new(|| {
    fn served<A: Api + Request>(version: i16) -> Served {
        Served { id: (A::KEY, version), generate: Writer::request::<A>, check: check_body::<A> }
    }
    for_each_api!(served)
});

/// A valid input.
pub fn generate(random: &mut Rng) -> Vec<u8> {
    let mut input = vec![random.u8(..16).min(REQUEST)];
    match input[0] {
        CONNECTION => {
            input.push(random.u8(..));
            for _ in 0..random.u8(1..4) {
                let request = request(random);
                input.put_u32(request.len() as u32);
                input.extend(request);
            }
        }
        METADATA => input.extend(b"\0\x01\0\0\0\x01\0\x03top\0\0\0\x02\0\0\0\x04\0\0\0\x07"),
        _ => input.extend(request(random)),
    }
    input
}

fn request(random: &mut Rng) -> Vec<u8> {
    let Served { id: (key, version), generate, .. } = *random.choice(&*SERVED).unwrap();
    let body = generate(version, random.u64(..), 100).bytes;
    [&key.to_be_bytes()[..], &version.to_be_bytes(), b"\0\0\0\x01\0\x02id", &body].concat()
}

/// Tells whether it was understood.
pub fn check(input: &[u8]) -> bool {
    match input {
        [CONNECTION, read_len, wire @ ..] => check_connection(wire, usize::from(*read_len) + 1),
        [METADATA, bytes @ ..] => check_metadata(bytes),
        [_, request @ ..] if request.len() >= MIN_REQUEST_BYTES => {
            check_request(Bytes::copy_from_slice(request))
        }
        _ => false,
    }
}

/// However the bytes arrive, they are cut where their lengths say, and are charged while held.
fn check_connection(wire: &[u8], read_len: usize) -> bool {
    let memory = PoolHandle::unlimited();
    let mut frames = Frames::new(&memory, MAX_REQUEST_BYTES);
    let (mut unread, mut uncut, mut is_understood) = (wire, wire, true);
    loop {
        match frames.next(MIN_REQUEST_BYTES) {
            Ok(Some((request, permit))) => {
                let framed = [&(request.len() as u32).to_be_bytes()[..], &request].concat();
                uncut = uncut.strip_prefix(&framed[..]).expect("it is what was sent");
                assert!(
                    request.len() <= MAX_REQUEST_BYTES && permit.bytes() >= request.len() as u64
                );
                is_understood &= check_request(request);
            }
            Ok(None) if !unread.is_empty() => {
                assert!(memory.charged() + 4 > (uncut.len() - unread.len()) as u64);
                let mut room = frames.read_buffer(read_len / 2);
                let len = read_len.min(room.remaining_mut()).min(unread.len());
                assert!(len > 0, "an empty read would pass for the end of the connection");
                room.put_slice(unread.split_off(..len).unwrap());
            }
            Ok(None) | Err(_) => break,
        }
    }
    drop(frames);
    assert_eq!(memory.charged(), 0);
    is_understood && uncut.is_empty()
}

fn check_request(mut request: Bytes) -> bool {
    let Ok(Header { key, version, .. }) = Header::take(&mut request) else { return false };
    SERVED.iter().find(|it| it.id == (key, version)).is_some_and(|it| (it.check)(version, request))
}

/// Decoding takes about what validation has charged for it, and loses nothing.
fn check_body<A: Api + Request>(version: i16, body: Bytes) -> bool {
    let Ok(validated) = validate::<A>(version, body) else { return false };
    let (charged, mut decoded) = (validated.decoded_bytes, None);
    let used = allocation_counter::measure(|| decoded = validated.decode::<A>().ok()).bytes_max;
    let allowed = 2 * charged + if decoded.is_some() { 0 } else { ERROR_BYTES };
    assert!(used <= allowed, "decoding took {used} bytes, and {charged} were charged");

    let encode = |request: A| {
        let mut bytes = Vec::from_iter((A::header_version(version) >= 2).then_some(0));
        request.encode(&mut bytes, version).ok().map(|()| Bytes::from(bytes))
    };
    let Some(canonical) = decoded.and_then(encode) else { return false };
    assert_eq!(encode(decode(version, canonical.clone()).unwrap()), Some(canonical));
    true
}

/// What is read was there: written out again, it is the front of the bytes.
fn check_metadata(bytes: &[u8]) -> bool {
    let (mut group, mut member) = (ClassicGroup::default(), ClassicMember::default());
    group.metadata.protocol_type = "consumer".to_owned();
    member.assignment = Bytes::copy_from_slice(bytes);
    member.protocols.push(Default::default());
    member.protocols[0].metadata = member.assignment.clone();

    let name = |name: &String| [&(name.len() as u16).to_be_bytes(), name.as_bytes()].concat();
    let list =
        |items: Vec<Vec<u8>>| [&(items.len() as u32).to_be_bytes()[..], &items.concat()].concat();
    let numbers = |all: &[u32]| list(all.iter().map(|it| it.to_be_bytes().to_vec()).collect());
    let topics = Vec::from_iter(group.subscription(&member).iter().map(name));
    let assigned = group.assignment(&member);
    let assigned =
        Vec::from_iter(assigned.iter().map(|TopicPartitions { topic: it, partitions: all }| {
            [name(it), numbers(all)].concat()
        }));
    let is_understood = !topics.is_empty() && !assigned.is_empty();
    for items in [topics, assigned] {
        assert!(items.is_empty() || bytes[2..].starts_with(&list(items)));
    }
    is_understood
}

#[test]
fn a_mutated_request_is_refused_or_decoded_within_its_charge() {
    crate::seeded::run(5000, generate, check);
}
