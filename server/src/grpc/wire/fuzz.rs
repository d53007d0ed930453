//! The fuzz target for the gRPC wire. An input is a byte that says what follows, the size of the
//! pieces in which that arrives, and then a connection's frames or one request.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bytes::Bytes;
use fastrand::Rng;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorSet};
use tidelog_proto::framing::Pieces;
use tidelog_proto::v1::*;

use super::items::MessageType;
use super::meter::{ConnectionCharges, DATA, FrameMeter, HEADER_LEN, HEADERS, PADDED, PREFACE_LEN};
use crate::net::{ITEM_BYTES, PoolHandle};

/// Any lower first byte names a method.
const FRAMES: u8 = 128;
const MAX_MESSAGE: u64 = 1000;
/// For an error, and for the first node of a map.
const SLACK_BYTES: u64 = 1 << 10;

struct Method {
    path: String,
    request: DescriptorProto,
    check: fn(MessageType, Bytes, usize) -> bool,
}

static SCHEMA: LazyLock<FileDescriptorSet> =
    LazyLock::new(|| FileDescriptorSet::decode(tidelog_proto::DESCRIPTORS).unwrap());

static METHODS: LazyLock<Vec<Method>> = LazyLock::new(|| {
    macro_rules! checker {
        ($name:expr; $($request:ident)*) => {
            match $name {
                $(stringify!($request) => check_request::<$request> as fn(_, _, _) -> _,)*
                other => panic!("{other} is missing here"),
            }
        };
    }
    let mut methods = Vec::new();
    for service in SCHEMA.file.iter().flat_map(|file| &file.service) {
        for method in &service.method {
            let request = describe(method.input_type()).clone();
            let check = checker!(request.name(); GetInfoRequest GetStatusRequest CreateTopicRequest
                ListTopicsRequest GetTopicRequest DescribeTopicRequest AlterTopicRequest
                DeleteTopicRequest TrimTopicRequest CompactTopicRequest JoinRequest HeartbeatRequest
                LeaveRequest CommitRequest GetBookmarksRequest ListGroupsRequest DescribeGroupRequest
                SeekRequest DeleteGroupRequest ProduceRequest InitProducerRequest FetchRequest
                SubscribeRequest ListOffsetsRequest AcquireIdRequest EndTransactionRequest
                ReleaseIdRequest ListTransactionsRequest DescribeTransactionRequest
                AbortTransactionRequest BackupRequest CreateUserRequest ListUsersRequest
                AlterUserRequest DeleteUserRequest CreateTokenRequest ListTokensRequest
                RevokeTokenRequest GrantRequest DenyRequest ListRulesRequest RevokeRequest CheckFilterRequest
                GetRequest GetClusterRequest SetNodeDutyRequest BalanceClusterRequest CreateQueueRequest
                ListQueuesRequest DescribeQueueRequest AlterQueueRequest DeleteQueueRequest
                RedriveQueueRequest ReceiveRequest SettleRequest);
            let path = format!("/tidelog.v1.{}/{}", service.name(), method.name());
            methods.push(Method { path, request, check });
        }
    }
    methods
});

/// The message with this full name, which follows a package's name of two parts.
fn describe(name: &str) -> &'static DescriptorProto {
    let mut names = name.split('.').skip(3);
    let (outer, mut all) = (names.next(), SCHEMA.file.iter().flat_map(|file| &file.message_type));
    let outer = all.find(|it| Some(it.name()) == outer).unwrap();
    names.fold(outer, |it, name| it.nested_type.iter().find(|it| it.name() == name).unwrap())
}

/// A valid input.
pub fn generate(random: &mut Rng) -> Vec<u8> {
    if random.u8(..4) > 0 {
        let method = random.usize(..METHODS.len());
        return [vec![method as u8, random.u8(..)], fill(&METHODS[method].request, random)]
            .concat();
    }
    let mut input = vec![FRAMES, random.u8(..)];
    for id in [1, 3] {
        input.extend(frame(HEADERS, id, b"path", None));
        let data = [(); 3].map(|()| message(random.u64(..100) >> random.u8(..7))).concat();
        for piece in data.chunks(random.usize(4..200)) {
            input.extend(frame(DATA, id, piece, random.bool().then(|| random.u8(..9))));
        }
    }
    input
}

pub(super) fn frame(kind: u8, id: u32, payload: &[u8], padding: Option<u8>) -> Vec<u8> {
    let payload = match padding {
        Some(len) => [&[len], payload, &vec![0xff; len.into()]].concat(),
        None => payload.to_vec(),
    };
    let (len, flags) = ((payload.len() as u32).to_be_bytes(), padding.map_or(0, |_| PADDED));
    [&len[1..], &[kind, flags], &id.to_be_bytes(), &payload].concat()
}

pub(super) fn message(len: u64) -> Vec<u8> {
    [&[0][..], &(len as u32).to_be_bytes(), &vec![0xff; len as usize]].concat()
}

fn fill(message: &DescriptorProto, random: &mut Rng) -> Vec<u8> {
    let mut out = Vec::new();
    for field in &message.field {
        let (tag, is_list) = (field.number() as u32, field.label() == Label::Repeated);
        for _ in 0..random.u8(..if is_list { 9 } else { 2 }) {
            let payload = match field.r#type() {
                Type::Message => fill(describe(field.type_name()), random),
                Type::String | Type::Bytes => vec![b'a'; random.usize(..9)],
                _ if is_list && random.bool() => vec![1; random.usize(..40)],
                _ => {
                    encode_key(tag, WireType::Varint, &mut out);
                    encode_varint(random.u64(..) >> random.u8(..64), &mut out);
                    continue;
                }
            };
            encode_key(tag, WireType::LengthDelimited, &mut out);
            encode_varint(payload.len() as u64, &mut out);
            out.extend(payload);
        }
    }
    out
}

/// Tells whether it was well formed.
pub fn check(input: &[u8]) -> bool {
    let [kind, piece_len, bytes @ ..] = input else { return false };
    let piece_len = usize::from(*piece_len) + 1;
    if *kind >= FRAMES {
        return check_frames(bytes, piece_len);
    }
    let Method { path, check, .. } = &METHODS[usize::from(*kind) % METHODS.len()];
    check(MessageType::of_request(path).unwrap(), Bytes::copy_from_slice(bytes), piece_len)
}

/// The count of items bounds what decoding takes, and neither depends on the pieces.
fn check_request<T: Message + Default + PartialEq>(
    message_type: MessageType,
    bytes: Bytes,
    len: usize,
) -> bool {
    let pieces = Pieces::from_iter(bytes.chunks(len).map(|piece| bytes.slice_ref(piece)));
    let items = message_type.count_items(bytes.clone());
    assert_eq!(message_type.count_items(pieces.clone()), items);
    let Ok(items) = items else { return false };

    let mut decoded = None;
    let used = allocation_counter::measure(|| decoded = T::decode(bytes.clone()).ok()).bytes_max;
    // A list that doubles holds its old and its new memory for a moment.
    let allowed = 3 * items as u64 * ITEM_BYTES + 3 * bytes.len() as u64 + SLACK_BYTES;
    assert!(used <= allowed, "decoding {items} items took {used} bytes");
    assert!(super::decode::<T>(pieces).ok() == decoded);
    decoded.is_some()
}

/// The charge covers all data of open streams, whatever the pieces, and is given back in the end.
fn check_frames(wire: &[u8], piece_len: usize) -> bool {
    let measure = |piece_len| {
        let memory = PoolHandle::unlimited();
        let mut meter = FrameMeter::new(ConnectionCharges::new(memory.clone(), MAX_MESSAGE));
        meter.follow(&[0; PREFACE_LEN]);
        for piece in wire.chunks(piece_len) {
            assert!(meter.follow(piece).is_none_or(|began_at| began_at < piece.len()));
        }
        let measured = (memory.charged(), meter.announced(), meter.is_interleaved());
        drop(meter);
        assert_eq!(memory.charged(), 0);
        measured
    };
    let whole = measure(usize::MAX);
    assert_eq!(measure(piece_len), whole);

    let (mut rest, mut open, mut data_bytes) = (wire, BTreeSet::new(), 0);
    while let Some((&[a, b, c, kind, flags, id @ ..], after)) =
        rest.split_first_chunk::<HEADER_LEN>()
        && let Some((payload, after)) =
            after.split_at_checked(u32::from_be_bytes([0, a, b, c]) as usize)
    {
        let id = u32::from_be_bytes(id) & (u32::MAX >> 1);
        let padding =
            payload.first().filter(|_| flags & PADDED != 0).map_or(0, |it| 1 + *it as usize);
        match kind {
            HEADERS if id > *open.last().unwrap_or(&0) => _ = open.insert(id),
            DATA if open.contains(&id) => data_bytes += payload.len().saturating_sub(padding),
            _ => {}
        }
        rest = after;
    }
    assert!(whole.0 >= data_bytes as u64, "{data_bytes} bytes are held, and {} charged", whole.0);
    rest.is_empty()
}

#[test]
fn mutated_frames_and_requests_are_charged_what_they_take() {
    crate::seeded::run(1500, generate, check);
}
