//! From a request's bytes to its handler, and from the answer to bytes. An error here means that
//! the connection has to be closed, since the client could not read any reply.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

use tokio::time::Instant;

use super::call::{Call, Session};
use super::error::api_name;
use super::schema::{Field, Validator};
use crate::net::{ITEM_BYTES, MemoryPermit, Packet, REQUEST_BYTES};
use tidelog_broker::meters::{Listener, Work};

/// A request that is served.
pub trait Api: Request<Response: Send> + Send + 'static {
    const SERVED: RangeInclusive<i16>;
    const FIELDS: &'static [Field];

    fn answer(self, call: Call) -> impl Future<Output = impl Answer> + Send;
}

/// A reply that has still to be encoded.
pub trait Answer {
    fn encode(self, call: &Call) -> Result<Packet, String>;
}

impl<R: Encodable + HeaderVersion> Answer for R {
    fn encode(self, call: &Call) -> Result<Packet, String> {
        encode(call, &self).map(Packet::from)
    }
}

/// A whole reply, or no bytes if the request wants none.
pub type Reply = BoxFuture<'static, Result<Packet, String>>;

/// An API in the table of those that are served.
pub struct Entry {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    /// Validates a request. Nothing more happens until the reply is awaited.
    pub start: fn(Incoming) -> Result<Reply, String>,
}

impl Entry {
    pub const fn of<A: Api>() -> Entry {
        Entry { key: A::KEY, versions: A::SERVED, start: start::<A> }
    }
}

/// A request whose header has been read up to its tags.
pub struct Incoming {
    pub key: i16,
    pub call: Call,
    pub body: Bytes,
    pub permit: MemoryPermit,
}

/// A request whose bytes bear out every count in them.
pub struct Walked {
    version: i16,
    body: Bytes,
    /// About what it takes once it is decoded.
    pub decoded_bytes: u64,
}

/// A request's header, up to its tags.
pub struct Header {
    pub key: i16,
    pub version: i16,
    correlation_id: i32,
    client_id: StrBytes,
}

impl Header {
    /// `frame` is long enough for the fixed part of a header.
    pub fn take(frame: &mut Bytes) -> Result<Header, String> {
        let (key, version, correlation_id) = (frame.get_i16(), frame.get_i16(), frame.get_i32());
        let len = frame.get_i16().max(0) as usize;
        if len > frame.len() {
            return Err("a request's client id is longer than the request".to_owned());
        }
        let client_id = StrBytes::from(String::from_utf8_lossy(&frame.split_to(len)).into_owned());
        Ok(Header { key, version, correlation_id, client_id })
    }
}

impl Incoming {
    pub fn new(
        session: &Arc<Session>,
        (mut frame, permit): (Bytes, MemoryPermit),
    ) -> Result<Incoming, String> {
        let Header { key, version, correlation_id, client_id } = Header::take(&mut frame)?;
        let call = Call {
            session: session.clone(),
            broker: session.login.caller_of(key)?,
            version,
            correlation_id,
            client_id,
        };
        session.peer.status.note_whole_request();
        Ok(Incoming { key, call, body: frame, permit })
    }
}

fn start<A: Api>(Incoming { call, body, permit, .. }: Incoming) -> Result<Reply, String> {
    let walked = walk::<A>(call.version, body)?;
    let reply = async move {
        let began = Instant::now();
        let _permits = (permit, call.peer.acquire_decoded(walked.decoded_bytes).await);
        let reply = walked.decode::<A>()?.answer(call.clone()).await.encode(&call);
        call.time(Listener::Kafka, work_of(A::KEY), began);
        reply
    };
    Ok(reply.boxed())
}

fn work_of(key: i16) -> Work {
    use ApiKey::*;
    match ApiKey::try_from(key) {
        Ok(Produce) => Work::Produce,
        Ok(Fetch) => Work::Fetch,
        Ok(
            JoinGroup
            | SyncGroup
            | Heartbeat
            | LeaveGroup
            | ConsumerGroupHeartbeat
            | OffsetCommit
            | OffsetFetch,
        ) => Work::Group,
        Ok(InitProducerId | AddPartitionsToTxn | AddOffsetsToTxn | TxnOffsetCommit | EndTxn) => {
            Work::Transaction
        }
        _ => Work::Admin,
    }
}

pub fn walk<A: Api>(version: i16, mut body: Bytes) -> Result<Walked, String> {
    if !A::SERVED.contains(&version) {
        let (name, first, last) = (api_name(A::KEY), *A::SERVED.start(), *A::SERVED.end());
        let advice =
            if version < first { "; the client or its message format is too old" } else { "" };
        return Err(format!(
            "it sent {name} version {version}, but {first} to {last} are served{advice}"
        ));
    }
    let mut walk = Validator::new(&body, version, A::header_version(version) >= 2);
    // The header ends in tags if the body does.
    walk.structure(&[]).map_err(malformed::<A>)?;
    let tags_len = body.len() - walk.rest.len();
    walk.structure(A::FIELDS).map_err(malformed::<A>)?;
    // A tagged structure could otherwise lead the decoder into bytes that have not been walked.
    let walked = body.len() - walk.rest.len();
    let decoded_bytes = REQUEST_BYTES + walk.items as u64 * ITEM_BYTES;
    body.truncate(walked);
    body.advance(tags_len);
    Ok(Walked { version, body, decoded_bytes })
}

impl Walked {
    pub fn decode<A: Api>(mut self) -> Result<A, String> {
        A::decode(&mut self.body, self.version).map_err(malformed::<A>)
    }
}

#[cfg(any(test, fuzzing))]
pub fn decode<A: Api>(version: i16, body: Bytes) -> Result<A, String> {
    walk::<A>(version, body)?.decode()
}

fn malformed<A: Api>(why: impl std::fmt::Display) -> String {
    format!("its {} request is malformed: {why}", api_name(A::KEY))
}

pub fn encode<R: Encodable + HeaderVersion>(call: &Call, response: &R) -> Result<Bytes, String> {
    let header = ResponseHeader::default().with_correlation_id(call.correlation_id);
    let header_version = R::header_version(call.version);
    let encoded = header.compute_size(header_version).and_then(|header_len| {
        let len = header_len + response.compute_size(call.version)?;
        let mut bytes = BytesMut::with_capacity(4 + len);
        bytes.put_i32(len.try_into()?);
        header.encode(&mut bytes, header_version)?;
        response.encode(&mut bytes, call.version)?;
        Ok(bytes.freeze())
    });
    encoded.map_err(unencodable)
}

pub fn unencodable(why: impl std::fmt::Display) -> String {
    format!("its reply could not be encoded: {why}")
}
