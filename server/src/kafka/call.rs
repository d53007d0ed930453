//! The context of a request: the port's [`Endpoint`], the connection's [`Session`], and the request's
//! own [`Call`].

use std::ops::Deref;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tidelog_broker::Topic;
use tidelog_broker::access::{Access, Direction};
use tidelog_protocol::{Offset, Resource, Right};
use tidelog_storage::log::LogId;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;
use uuid::Uuid;

use super::error::Refusal;
use super::fetch_session::FetchSession;
use super::order::Order;
use super::sasl::Login;
use super::starts::{GivenStart, GivenStarts};
use crate::net::{Connection, MemoryPermit, Peer, Shared};

/// What all connections of one Kafka port share.
pub struct Endpoint {
    pub shared: Shared,
    /// The address that clients are told to use. The default is the one they connected to.
    pub advertised: Option<(String, u16)>,
    pub cluster_id: StrBytes,
    pub starts: GivenStarts,
    /// Has a permit for each byte that fetch sessions may take.
    pub session_memory: Arc<Semaphore>,
}

/// One connection. It dereferences to what all listeners share.
pub struct Session {
    pub endpoint: Arc<Endpoint>,
    /// Where the client is told to find this broker.
    pub host: StrBytes,
    pub port: i32,
    pub peer: Arc<Peer>,
    pub login: Login,
    pub order: Order,
    pub last_fetch: Mutex<LastFetch>,
    /// Pays for the next reply. A fetch leaves the permit for its records here.
    pub reply: Mutex<MemoryPermit>,
}

/// What one fetch leaves for the connection's next.
#[derive(Default)]
pub struct LastFetch {
    /// The first partition that it had no room for.
    pub starved: Option<LogId>,
    pub session: Option<FetchSession>,
    /// Ends once what the next fetch is expected to ask for has been read.
    pub reading_ahead: Option<oneshot::Receiver<()>>,
}

impl Session {
    pub fn new(endpoint: Arc<Endpoint>, socket: &Connection, login: Login) -> Arc<Session> {
        let (local, peer) = (socket.local_address, socket.peer.clone());
        let (host, port) = match &endpoint.advertised {
            Some((host, port)) => (text(host), i32::from(*port)),
            None => (text(local.ip().to_canonical().to_string()), i32::from(local.port())),
        };
        let (order, last_fetch) = (Order::default(), Mutex::default());
        let reply = Mutex::new(peer.replies.charge(0));
        Arc::new(Session { endpoint, host, port, peer, login, order, last_fetch, reply })
    }
}

impl Deref for Session {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.endpoint.shared
    }
}

/// One request. It dereferences to its connection.
#[derive(Clone)]
pub struct Call {
    pub session: Arc<Session>,
    /// The rights of whoever was logged in when the request arrived.
    pub access: Access,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: StrBytes,
}

impl Deref for Call {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Call {
    /// The topic with this id, or with this name if the id is nil.
    pub fn topic(&self, name: &str, id: Uuid) -> Result<Arc<Topic>, Refusal> {
        if !id.is_nil() {
            return self.access.topic_by_id(id).ok_or(Refusal::of(ResponseError::UnknownTopicId));
        }
        self.access.require(Right::Describe, Resource::Topic, name)?;
        self.access.topic_named(name).ok_or(Refusal::of(ResponseError::UnknownTopicOrPartition))
    }

    pub fn topic_named(&self, name: &str) -> Result<Arc<Topic>, Refusal> {
        self.topic(name, Uuid::nil())
    }

    /// The topic with this name, if it has this partition.
    pub fn partition(&self, name: &str, index: i32) -> Result<(Arc<Topic>, u32), Refusal> {
        let topic = self.topic_named(name)?;
        let partition = partition_of(&topic, index)?;
        Ok((topic, partition))
    }

    /// Like [`Call::partition`], and also fails unless this node leads the partition.
    pub fn led_partition(&self, name: &str, index: i32) -> Result<(Arc<Topic>, u32), Refusal> {
        let (topic, partition) = self.partition(name, index)?;
        topic.check_leader(partition)?;
        Ok((topic, partition))
    }

    /// Records that the client is about to be told to begin reading at `offset`.
    pub fn tell_to_start(&self, topic: &Topic, partition: u32, offset: Offset) {
        if topic.def.settings.ttl.is_some() {
            let start = self.given_start(topic.log(partition), offset);
            self.endpoint.starts.remember(start, Instant::now());
        }
    }

    pub fn was_told_to_start(&self, log: LogId, offset: Offset) -> bool {
        self.endpoint.starts.is_recent(&self.given_start(log, offset), Instant::now())
    }

    fn given_start(&self, log: LogId, offset: Offset) -> GivenStart {
        GivenStart::new(self.peer.status.address.ip(), &self.client_id, log, offset)
    }

    /// For how long the client should hold off.
    pub fn throttle_ms(&self, direction: Direction) -> i32 {
        self.access.debt(direction).as_millis().try_into().unwrap_or(i32::MAX)
    }

    /// The client's id without control characters, which a member's name may not have.
    pub fn client_name(&self) -> String {
        self.client_id.chars().filter(|it| !it.is_control()).collect()
    }

    pub fn address(&self) -> String {
        self.peer.status.address.ip().to_canonical().to_string()
    }
}

pub fn partition_of(topic: &Topic, index: i32) -> Result<u32, Refusal> {
    let partition = u32::try_from(index).ok().filter(|it| *it < topic.def.partitions());
    partition.ok_or(Refusal::of(ResponseError::UnknownTopicOrPartition))
}

/// The partition's leader epoch. Fails if the client has `assumed` another. -1 assumes nothing.
pub fn leader_epoch(topic: &Topic, partition: u32, assumed: i32) -> Result<i32, Refusal> {
    match wire_epoch(topic.epoch(partition)?) {
        epoch if assumed < 0 || assumed == epoch => Ok(epoch),
        epoch if assumed < epoch => Err(Refusal::of(ResponseError::FencedLeaderEpoch)),
        _ => Err(Refusal::of(ResponseError::UnknownLeaderEpoch)),
    }
}

/// Kafka writes an unknown epoch as -1, and the broker as 0.
pub fn wire_epoch(epoch: u64) -> i32 {
    if epoch == 0 { -1 } else { i32::try_from(epoch).unwrap_or(i32::MAX) }
}

pub fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

/// Kafka writes as null what the broker keeps as an empty string.
pub fn nullable(given: &str) -> Option<StrBytes> {
    (!given.is_empty()).then(|| text(given))
}

pub fn or_empty(given: &Option<StrBytes>) -> String {
    given.as_deref().unwrap_or_default().to_owned()
}

pub fn name_of(topic: &Topic) -> TopicName {
    TopicName(text(topic.def.name()))
}
