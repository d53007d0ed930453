//! Takes a request from its bytes to its handler, and the handler's answer back to bytes.
//!
//! A request is first [`Incoming`], with only its header read. It is then [`Validated`] against its
//! schema, which also tells how much memory decoding will take. Once that memory is granted, the
//! request is decoded and passed to [`Api::answer`]. An error at any of these steps closes the
//! connection, since no reply can be made that the client could read.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use tidelog_broker::meters::{Listener, Work};
use tidelog_broker::threads;
use tokio::time::Instant;

use super::call::{Call, Session};
use super::error::{Fatal, api_name};
use super::schema::{Field, Validator};
use crate::net::{ITEM_BYTES, MemoryPermit, Packet, REQUEST_BYTES};

/// A request type that the broker serves.
pub trait Api: Decodable + HeaderVersion + Send + 'static {
    const SERVED: RangeInclusive<i16>;
    const FIELDS: &'static [Field];
    /// Whether [`Api::answer`] runs on the threads that may block. There it runs to its end even if
    /// the connection closes, and it must not use tokio's timers. A handler that sets this to false
    /// runs on the connection's task, and must hand any work that may block to those threads itself.
    const MAY_BLOCK: bool = true;

    fn answer(self, call: &Call) -> impl Future<Output = impl Answer> + Send;
}

/// A response that has not been encoded yet.
pub trait Answer {
    fn encode(self, call: &Call) -> Result<Packet, Fatal>;
}

impl<R: Encodable + HeaderVersion> Answer for R {
    fn encode(self, call: &Call) -> Result<Packet, Fatal> {
        encode(call, &self).map(Packet::from)
    }
}

/// Resolves to an encoded response, which is empty if the request wants none.
pub type Reply = BoxFuture<'static, Result<Packet, Fatal>>;

/// An [`Api`] without its type, as a row in the table of those that are served.
pub struct Handler {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    fields: &'static [Field],
    header_version: fn(i16) -> i16,
    start: fn(Validated, Call) -> Reply,
}

impl Handler {
    pub const fn of<A: Api>(key: ApiKey) -> Handler {
        let start = |request: Validated, call: Call| -> Reply {
            let reply =
                async move { request.decode::<A>()?.answer(&call).await.encode(&call) }.boxed();
            if A::MAY_BLOCK { threads::run_async(reply).boxed() } else { reply }
        };
        let (versions, fields, header_version) = (A::SERVED, A::FIELDS, A::header_version);
        Handler { key, versions, fields, header_version, start }
    }

    /// Checks the version and the schema. `body` begins with the header's tags.
    pub fn validate(&self, version: i16, mut body: Bytes) -> Result<Validated, Fatal> {
        let key = self.key;
        if !self.versions.contains(&version) {
            let (first, last) = (self.versions.start(), self.versions.end());
            let name = api_name(key as i16);
            let advice =
                if version < *first { "; the client or its message format is too old" } else { "" };
            let why = format!("it sent {name} version {version}, but {first} to {last} are served");
            return Err(Fatal::Protocol(why + advice));
        }
        let mut validator = Validator::new(&body, version, (self.header_version)(version) >= 2);
        validator.structure(&[]).map_err(|why| malformed(key, why))?;
        let start = body.len() - validator.rest.len();
        validator.structure(self.fields).map_err(|why| malformed(key, why))?;
        let end = body.len() - validator.rest.len();
        let decoded_bytes = REQUEST_BYTES + validator.items as u64 * ITEM_BYTES;
        // A tagged structure could otherwise lead the decoder into bytes that were not validated.
        body.truncate(end);
        body.advance(start);
        Ok(Validated { key, version, body, decoded_bytes })
    }

    pub async fn answer(&self, incoming: Incoming) -> Result<Packet, Fatal> {
        let Incoming { call, body, permit, .. } = incoming;
        let (began, request) = (Instant::now(), self.validate(call.version, body)?);
        let _permits = (permit, call.peer.acquire_decoded(request.decoded_bytes).await);
        let session = call.session.clone();
        let reply = (self.start)(request, call).await;
        session.time(Listener::Kafka, work_of(self.key), began);
        reply
    }
}

fn work_of(key: ApiKey) -> Work {
    use ApiKey::*;
    match key {
        Produce => Work::Produce,
        Fetch => Work::Fetch,
        JoinGroup | SyncGroup | Heartbeat | LeaveGroup | ConsumerGroupHeartbeat => Work::Group,
        OffsetCommit | OffsetFetch => Work::Group,
        InitProducerId | AddPartitionsToTxn | AddOffsetsToTxn => Work::Transaction,
        TxnOffsetCommit | EndTxn => Work::Transaction,
        _ => Work::Admin,
    }
}

/// A request's header, without its tags.
pub struct Header {
    pub key: i16,
    pub version: i16,
    correlation_id: i32,
    client_id: StrBytes,
}

impl Header {
    /// Takes the header from the front of `frame`, which has at least the header's fixed part.
    pub fn take(frame: &mut Bytes) -> Result<Header, Fatal> {
        let (key, version, correlation_id) = (frame.get_i16(), frame.get_i16(), frame.get_i32());
        let len = frame.get_i16().max(0) as usize;
        if len > frame.len() {
            return Err(Fatal::Protocol("a request's client id is longer than the request".into()));
        }
        let client_id = StrBytes::from(String::from_utf8_lossy(&frame.split_to(len)).into_owned());
        Ok(Header { key, version, correlation_id, client_id })
    }
}

pub struct Incoming {
    pub key: i16,
    pub call: Call,
    pub body: Bytes,
    /// Pays for `body`.
    pub permit: MemoryPermit,
}

impl Incoming {
    pub fn new(session: &Arc<Session>, frame: (Bytes, MemoryPermit)) -> Result<Incoming, Fatal> {
        let (mut body, permit) = frame;
        let Header { key, version, correlation_id, client_id } = Header::take(&mut body)?;
        let access = session.login.access_for(key)?;
        session.peer.status.note_whole_request();
        let call = Call { session: session.clone(), access, version, correlation_id, client_id };
        Ok(Incoming { key, call, body, permit })
    }
}

pub struct Validated {
    key: ApiKey,
    version: i16,
    body: Bytes,
    /// An estimate of the memory that the decoded request takes.
    pub decoded_bytes: u64,
}

impl Validated {
    pub fn decode<A: Api>(mut self) -> Result<A, Fatal> {
        A::decode(&mut self.body, self.version).map_err(|why| malformed(self.key, why))
    }
}

fn malformed(key: ApiKey, why: impl Display) -> Fatal {
    Fatal::Protocol(format!("its {} request is malformed: {why}", api_name(key as i16)))
}

/// Encodes a response with its length and its header.
pub fn encode<R: Encodable + HeaderVersion>(call: &Call, response: &R) -> Result<Bytes, Fatal> {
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

pub fn unencodable(why: impl Display) -> Fatal {
    Fatal::Protocol(format!("its reply could not be encoded: {why}"))
}
