//! Fetch 4 to 18. A reply has at most 16 MiB. After a reply that was full, the next begins with the
//! partitions left out. While a consumer that is behind works on one reply, its next is read ahead.
//!
//! A consumer that names its rack is sent to an in-sync follower there, and any such follower serves it.

mod partitions;
mod read_ahead;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use tidelog_broker::ReadFrom;
use tidelog_broker::access::Direction;
use tidelog_broker::filter::Filter;
use tidelog_broker::reader::{PartitionCursor, ReadContext, Reader};
use tidelog_protocol::{Isolation, Offset, Position};
use tokio::time::Instant;

use super::prelude::*;
use crate::kafka::fetch_session::FetchSession;
use partitions::{FetchedPartition, Fetching};
use read_ahead::NextRead;
use reply::{FIRST_WITH_IDS, FetchReply};

const MAX_BYTES: i32 = 16 << 20;
const MAX_WAIT: Duration = Duration::from_secs(300);

/// A replica's id and epoch, and an empty list of tags.
const REPLICA_STATE: Field = Field::of(Type::Fixed(13));

impl Api for FetchRequest {
    const SERVED: RangeInclusive<i16> = 4..=18;
    const FIELDS: &[Field] = fields! {
        replica_id: INT32.until(14), max_wait_ms: INT32, min_bytes: INT32, max_bytes: INT32,
        isolation_level: INT8, session_id: INT32.since(7), session_epoch: INT32.since(7),
        topics: [topic: STRING.until(12), topic_id: UUID.since(13), partitions: [
            partition: INT32, current_leader_epoch: INT32.since(9), fetch_offset: INT64,
            last_fetched_epoch: INT32.since(12), log_start_offset: INT64.since(5),
            partition_max_bytes: INT32, replica_directory_id: UUID.tagged(0),
            high_watermark: INT64.tagged(1)
        ]],
        forgotten_topics_data: [
            topic: STRING.until(12), topic_id: UUID.since(13), partitions: [INT32]
        ].since(7),
        rack_id: STRING.since(11), cluster_id: STRING.tagged(0),
        replica_state: REPLICA_STATE.tagged(1)
    };
    const MAY_BLOCK: bool = false;

    async fn answer(mut self, call: &Call) -> FetchReply {
        let isolation = isolation(self.isolation_level);
        let last = call.last_fetch.lock().session.take();
        let (has_ids, memory) = (call.version >= FIRST_WITH_IDS, &call.endpoint.session_memory);
        let mut session = match FetchSession::resume(last, &mut self, has_ids, memory) {
            Ok(session) => session,
            Err(code) => {
                let head = FetchResponse::default().with_error_code(code.code());
                return FetchReply { head, topics: Vec::new(), isolation };
            }
        };
        let is_incremental = self.session_epoch > 0;
        let (mut all, mut topics) = (read(&self, call, isolation).await.into_iter(), Vec::new());
        for topic in self.topics {
            let mut partitions = Vec::from_iter(all.by_ref().take(topic.partitions.len()));
            if let Some(session) = &mut session {
                let mut tell = session.tell(&topic);
                partitions.retain(|it| {
                    let is_news =
                        tell(it.head.partition_index, it.refusal.is_none().then_some(&it.head));
                    is_news || !it.entries.is_empty() || it.nearest.is_some() || !is_incremental
                });
            }
            if !partitions.is_empty() || !is_incremental {
                let head = FetchableTopicResponse::default().with_topic(topic.topic);
                topics.push((head.with_topic_id(topic.topic_id), partitions));
            }
        }
        let head = FetchResponse::default()
            .with_throttle_time_ms(call.throttle_ms(Direction::Fetch))
            .with_session_id(session.as_ref().map_or(0, |it| it.id));
        call.last_fetch.lock().session = session;
        FetchReply { head, topics, isolation }
    }
}

/// Reads until there is enough to return or the time is up. Returns the partitions in the request's order.
async fn read(request: &FetchRequest, call: &Call, isolation: Isolation) -> Vec<FetchedPartition> {
    let wait = Duration::from_millis(request.max_wait_ms.max(0) as u64).min(MAX_WAIT);
    let (mut partitions, mut cursors) = (Vec::new(), Vec::new());
    let has_rack = !request.rack_id.is_empty() && call.settings().is_clustered();
    let nodes = has_rack.then(|| Nodes::of(call));
    for asked in &request.topics {
        let topic = call.topic(&asked.topic, asked.topic_id);
        let topic = topic.map(|it| if has_rack { Arc::new(it.with_follower_reads()) } else { it });
        for asked in &asked.partitions {
            let tag = partitions.len() as u64;
            let cursor =
                topic.clone().and_then(|topic| decode_cursor(topic, asked, isolation, tag));
            let mut partition = FetchedPartition::new(asked, cursor.as_ref().err().cloned());
            // A start that the client has just been given may have expired, which only this node forgives.
            if let (Some(nodes), Ok(cursor)) = (&nodes, &cursor)
                && !call.was_told_to_start(
                    cursor.topic.log(cursor.partition),
                    Offset(asked.fetch_offset as u64),
                )
            {
                partition.nearest =
                    nodes.nearest_follower(&cursor.topic, cursor.partition, &request.rack_id);
            }
            partitions.push(partition);
            cursors.extend(cursor);
        }
    }
    let log_of = |cursor: &PartitionCursor| cursor.topic.log(cursor.partition);
    let (starved, reading_ahead) = {
        let mut last = call.last_fetch.lock();
        (last.starved, last.reading_ahead.take())
    };
    // Otherwise the same batches would be read twice.
    OptionFuture::from(reading_ahead).await;
    let first = cursors.iter().position(|cursor| Some(log_of(cursor)) == starved);
    cursors.rotate_left(first.unwrap_or(0));
    let mut order =
        Vec::from_iter(cursors.iter().map(|it| (it.tag as usize, it.topic.clone(), it.partition)));

    let (access, memory) = (call.access.clone(), call.peer.replies.clone());
    let context = ReadContext { access, memory, stop: call.stop.clone(), threads: None };
    let mut reader = Reader::new(context, Filter::default());
    cursors.into_iter().for_each(|cursor| reader.follow(cursor.tag, cursor));
    let max_bytes = request.max_bytes.clamp(1, MAX_BYTES) as u64;
    let fetching = Fetching {
        call: call.clone(),
        partitions,
        min_bytes: request.min_bytes.max(0) as u64,
        max_bytes,
        bytes: 0,
    };
    let (Fetching { partitions, .. }, permit) = reader.read(fetching, Instant::now() + wait).await;
    *call.reply.lock() = permit;

    let starved = order.iter().position(|(index, ..)| partitions[*index].is_starved());
    order.rotate_left(starved.unwrap_or(0));
    let last = &mut *call.last_fetch.lock();
    last.starved = starved.map(|_| order[0].1.log(order[0].2));
    let next_reads = order.into_iter().filter_map(|(index, topic, partition)| {
        let (from, max_bytes) = partitions[index].next_read()?;
        Some(NextRead { topic, partition, from, max_bytes })
    });
    last.reading_ahead = read_ahead::start(&call.access, next_reads, max_bytes);
    partitions
}

fn decode_cursor(
    topic: Arc<Topic>,
    asked: &FetchPartition,
    isolation: Isolation,
    tag: u64,
) -> Result<PartitionCursor, Refusal> {
    let partition = partition_of(&topic, asked.partition)?;
    topic.check_leader(partition)?;
    // A stale epoch is reported before a wrong offset. Asking a partition that is out of service for its
    // epoch may block, so that one is checked once it has been read.
    if asked.current_leader_epoch >= 0 && topic.is_serving(partition) {
        leader_epoch(&topic, partition, asked.current_leader_epoch)?;
    }
    let offset =
        u64::try_from(asked.fetch_offset).map_err(|_| Refusal::of(Code::OffsetOutOfRange))?;
    let from = ReadFrom { position: Position::Offset(Offset(offset)), epoch: 0, isolation };
    Ok(PartitionCursor::new(topic, partition, from, tag))
}
