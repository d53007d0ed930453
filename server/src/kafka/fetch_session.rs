//! Fetch sessions (KIP-227). A consumer names its partitions once, and from then on only those whose
//! offsets have moved. A reply leaves out the partitions that have no news.
//!
//! A session belongs to its connection, and ends with it. So no client can evict or guess another's. One
//! that asks for a session on a new connection is told that there is none, and begins another.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, TopicName};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use super::call::text;

/// The memory for all sessions of a port. A consumer that finds none goes on without a session.
pub const MAX_TOTAL_BYTES: usize = 32 << 20;
/// What a topic or a partition takes in a session, besides the topic's name.
const ITEM_BYTES: usize = 128;
/// The epoch of a request that begins a session, and of one that wants none.
const FIRST_EPOCH: i32 = 0;
const NO_SESSION_EPOCH: i32 = -1;

/// A topic's id and name, of which a request gives only one.
type TopicKey = (Uuid, String);

pub struct FetchSession {
    pub id: i32,
    next_epoch: i32,
    /// Whether the requests name topics by id, which may not change within a session.
    has_topic_ids: bool,
    topics: BTreeMap<TopicKey, BTreeMap<i32, Followed>>,
    memory: OwnedSemaphorePermit,
}

struct Followed {
    offset: i64,
    leader_epoch: i32,
    max_bytes: i32,
    /// The high watermark, the last stable offset and the start that the client was last told.
    told: Option<[i64; 3]>,
}

impl FetchSession {
    /// Applies `request` to the connection's `last` session, and makes the request name every partition
    /// that is to be read. Returns the session that the reply belongs to, if there is one.
    pub fn resume(
        last: Option<FetchSession>,
        request: &mut FetchRequest,
        has_topic_ids: bool,
        budget: &Arc<Semaphore>,
    ) -> Result<Option<FetchSession>, ResponseError> {
        match request.session_epoch {
            NO_SESSION_EPOCH => return Ok(None),
            FIRST_EPOCH => {
                let id = last.map_or(1, |last| last.id % i32::MAX + 1);
                return Ok(FetchSession::begin(id, request, has_topic_ids, budget));
            }
            _ => {}
        }
        let session = last.filter(|it| it.id == request.session_id);
        let mut session = session.ok_or(ResponseError::FetchSessionIdNotFound)?;
        if request.session_epoch != session.next_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if has_topic_ids != session.has_topic_ids {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        session.update(request).ok_or(ResponseError::FetchSessionIdNotFound)?;
        request.topics = session.whole_request();
        Ok(Some(session).filter(|it| !it.topics.is_empty()))
    }

    fn begin(
        id: i32,
        request: &FetchRequest,
        has_topic_ids: bool,
        budget: &Arc<Semaphore>,
    ) -> Option<FetchSession> {
        let memory = budget.clone().try_acquire_many_owned(0).ok()?;
        let (next_epoch, topics) = (FIRST_EPOCH, BTreeMap::new());
        let mut session = FetchSession { id, next_epoch, has_topic_ids, topics, memory };
        session.update(request)?;
        Some(session).filter(|it| !it.topics.is_empty())
    }

    /// Takes in the request's changes. Returns `None` if there is no memory for the result.
    fn update(&mut self, request: &FetchRequest) -> Option<()> {
        for topic in &request.topics {
            let followed =
                self.topics.entry((topic.topic_id, topic.topic.to_string())).or_default();
            for asked in &topic.partitions {
                let told = followed.get(&asked.partition).and_then(|it| it.told);
                let (offset, leader_epoch) = (asked.fetch_offset, asked.current_leader_epoch);
                let max_bytes = asked.partition_max_bytes;
                followed
                    .insert(asked.partition, Followed { offset, leader_epoch, max_bytes, told });
            }
        }
        let is_incremental = self.next_epoch != FIRST_EPOCH;
        for topic in request.forgotten_topics_data.iter().filter(|_| is_incremental) {
            if let Some(followed) = self.topics.get_mut(&(topic.topic_id, topic.topic.to_string()))
            {
                topic.partitions.iter().for_each(|partition| _ = followed.remove(partition));
            }
        }
        self.topics.retain(|_, followed| !followed.is_empty());
        self.next_epoch = self.next_epoch % i32::MAX + 1;

        let sizes =
            self.topics.iter().map(|((_, name), it)| name.len() + (1 + it.len()) * ITEM_BYTES);
        let (bytes, held) = (sizes.sum::<usize>(), self.memory.num_permits());
        drop(self.memory.split(held.saturating_sub(bytes)));
        let missing = u32::try_from(bytes.saturating_sub(held)).ok()?;
        let more = self.memory.semaphore().clone().try_acquire_many_owned(missing).ok()?;
        self.memory.merge(more);
        Some(())
    }

    fn whole_request(&self) -> Vec<FetchTopic> {
        let partition = |(index, followed): (&i32, &Followed)| {
            FetchPartition::default()
                .with_partition(*index)
                .with_fetch_offset(followed.offset)
                .with_current_leader_epoch(followed.leader_epoch)
                .with_partition_max_bytes(followed.max_bytes)
        };
        let topics = self.topics.iter().map(|((id, name), followed)| {
            FetchTopic::default()
                .with_topic_id(*id)
                .with_topic(TopicName(text(name)))
                .with_partitions(followed.iter().map(partition).collect())
        });
        topics.collect()
    }

    /// Records what a reply has for a partition of `topic`, and returns true if the client has not been
    /// told those offsets yet. `None` in place of the offsets stands for an error.
    pub fn tell(&mut self, topic: &FetchTopic) -> impl FnMut(i32, Option<&PartitionData>) -> bool {
        let mut partitions = self.topics.get_mut(&(topic.topic_id, topic.topic.to_string()));
        move |index, data| {
            let now =
                data.map(|it| [it.high_watermark, it.last_stable_offset, it.log_start_offset]);
            let followed = partitions.as_mut().and_then(|it| it.get_mut(&index));
            let before = followed.and_then(|it| std::mem::replace(&mut it.told, now));
            now.is_none() || before != now
        }
    }
}
