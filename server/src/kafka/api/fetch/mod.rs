//! Fetch 4 to 18. There are no fetch sessions, so every request names all its partitions. A reply
//! has at most 16 MiB. After one that was full, the next begins with the partitions left out.

mod reply;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use tidelog_protocol::{Error, ErrorKind, Isolation, Offset, Position};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::prelude::*;
use crate::net::Purse;
use reply::{FetchReply, Part};
use tidelog_broker::access::Direction;
use tidelog_broker::{FetchBudget, Fetched, Start};

const MAX_BYTES: i32 = 16 << 20;
const MAX_WAIT: Duration = Duration::from_secs(300);

/// A partition that was asked for.
type Wanted = (Result<Arc<Topic>, Refusal>, FetchPartition);
type Outcome = Result<Fetched, Refusal>;

/// How one pass over a request's partitions reads.
#[derive(Clone, Copy)]
struct Pass {
    isolation: Isolation,
    max_bytes: u64,
    /// If not, the pass is given up at the first partition that memory cannot answer for.
    may_block: bool,
}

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

    async fn answer(self, call: Call) -> FetchReply {
        if self.session_id != 0 && self.session_epoch > 0 {
            let head =
                FetchResponse::default().with_error_code(Code::FetchSessionIdNotFound.code());
            return FetchReply { head, topics: Vec::new() };
        }
        let wanted = self.topics.iter().flat_map(|it| {
            let topic = call.topic(&it.topic, it.topic_id);
            it.partitions.iter().map(move |partition| (topic.clone(), partition.clone()))
        });
        let wanted: Arc<[Wanted]> = wanted.collect();
        let outcomes = poll(&call, &self, wanted.clone()).await;
        for ((topic, _), outcome) in wanted.iter().zip(&outcomes) {
            if let (Ok(topic), Ok(fetched)) = (topic, outcome) {
                call.broker.note_sent(
                    topic,
                    fetched.visible().map(|it| it.head.records()).sum(),
                    size(fetched),
                );
            }
        }
        let mut outcomes = outcomes.into_iter();
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut outcomes);
            let partitions = partitions.map(|(it, outcome)| {
                Part::new(
                    it.partition,
                    outcome.map_err(|it| gone(it, call.version)),
                    isolation(self.isolation_level),
                )
            });
            let parts = partitions.collect();
            (
                FetchableTopicResponse::default()
                    .with_topic(topic.topic)
                    .with_topic_id(topic.topic_id),
                parts,
            )
        });
        let head =
            FetchResponse::default().with_throttle_time_ms(call.throttle_ms(Direction::Fetch));
        FetchReply { head, topics: topics.collect() }
    }
}

/// Reads until there is enough to return, or the time is up.
async fn poll(call: &Call, request: &FetchRequest, wanted: Arc<[Wanted]>) -> Vec<Outcome> {
    let deadline =
        Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(MAX_WAIT);
    // A client that is over its quota gets nothing until that has passed.
    let paced = call
        .stop
        .run_until_cancelled(timeout_at(deadline, call.broker.pace(Direction::Fetch)))
        .await;
    let max_bytes = if paced.is_some_and(|it| it.is_ok()) {
        request.max_bytes.clamp(1, MAX_BYTES) as u64
    } else {
        0
    };
    let isolation = isolation(request.isolation_level);
    let mut lacked = 0;
    loop {
        let rights_changed = call.broker.rights_changed();
        call.reply.lock().resize(0);
        let pass = Pass { isolation, max_bytes, may_block: false };
        let (outcomes, purse) = read_from_memory_or_disk(call, &wanted, pass, lacked).await;
        lacked = purse.lacked();
        *call.reply.lock() = purse.into_share();
        let bytes: u64 = outcomes.iter().flatten().map(size).sum();
        if bytes == 0 && lacked > 0 {
            continue;
        }
        // Waiting cannot add to what a partition with more to give has given.
        let is_final = |it: &Outcome| it.as_ref().map_or(true, |it| it.next < it.end);
        if wanted.is_empty()
            || bytes >= request.min_bytes.max(0) as u64
            || outcomes.iter().any(is_final)
        {
            return outcomes;
        }
        let changes =
            wanted.iter().zip(outcomes.iter().flatten()).filter_map(|((topic, it), read)| {
                topic
                    .as_ref()
                    .ok()?
                    .readable_past(it.partition as u32, read.next, read.epoch, isolation)
                    .ok()
            });
        let mut changes: FuturesUnordered<_> = changes.collect();
        tokio::select! {
            biased;
            () = sleep_until(deadline) => return outcomes,
            () = call.stop.cancelled() => return outcomes,
            _ = changes.next() => {}
            () = rights_changed => {}
        }
    }
}

/// Goes to a blocking thread only if it has to.
async fn read_from_memory_or_disk(
    call: &Call,
    wanted: &Arc<[Wanted]>,
    pass: Pass,
    lacked: u64,
) -> (Vec<Outcome>, Purse) {
    let mut purse = Purse::open(&call.peer.replies, lacked).await;
    if let Some(outcomes) = read_all(call, wanted, pass, &mut purse) {
        return (outcomes, purse);
    }
    purse.refund();
    let (wanted, pass) = (wanted.clone(), Pass { may_block: true, ..pass });
    let read = move |call: &Call| {
        (read_all(call, &wanted, pass, &mut purse).expect("it may block"), purse)
    };
    call.blocking(read).await
}

fn read_all(call: &Call, wanted: &[Wanted], pass: Pass, purse: &mut Purse) -> Option<Vec<Outcome>> {
    let id = |(topic, it): &Wanted| Some(topic.as_ref().ok()?.log(it.partition as u32));
    let (last_starved, mut starved) = (*call.starved.lock(), None);
    let first =
        last_starved.and_then(|log| wanted.iter().position(|it| id(it) == Some(log))).unwrap_or(0);
    let mut total_limit = pass.max_bytes;
    let (mut outcomes, mut used) = (Vec::with_capacity(wanted.len()), 0);
    for each in wanted[first..].iter().chain(&wanted[..first]) {
        let own_limit = each.1.partition_max_bytes.max(0) as u64;
        let room = own_limit.min(total_limit.saturating_sub(used));
        // The reply's first batch goes whatever its size, so that the client can move on.
        let max_bytes = if purse.lacked() > 0 || pass.max_bytes == 0 {
            0
        } else if used == 0 {
            room.max(1)
        } else {
            room
        };
        let may_use = Box::new(|bytes| purse.spend(bytes));
        let mut outcome = read(call, each, pass, FetchBudget { max_bytes, may_use }).transpose()?;
        if let Ok(fetched) = &mut outcome {
            if used > 0 && size(fetched) > room {
                // The reply is as good as full, so nothing more is read only to be dropped.
                if size(fetched) <= own_limit {
                    total_limit = used;
                }
                (fetched.entries, fetched.aborts) = Default::default();
                fetched.next = fetched.from;
            }
            if fetched.entries.is_empty() && fetched.next < fetched.end {
                starved = starved.or(id(each));
            }
            used += size(fetched);
        }
        outcomes.push(outcome);
    }
    outcomes.rotate_right(first);
    *call.starved.lock() = starved;
    Some(outcomes)
}

fn read(
    call: &Call,
    (topic, wanted): &Wanted,
    Pass { isolation, may_block, .. }: Pass,
    room: FetchBudget,
) -> Result<Option<Fetched>, Refusal> {
    let topic = topic.as_ref().map_err(Refusal::clone)?;
    let partition = partition_of(topic, wanted.partition)?;
    if !may_block && !topic.is_serving(partition) {
        return Ok(None);
    }
    leader_epoch(topic, partition, wanted.current_leader_epoch)?;
    let from =
        u64::try_from(wanted.fetch_offset).map_err(|_| Refusal::of(Code::OffsetOutOfRange))?;
    let offset = Offset(from);
    let from = Start { position: Position::Offset(offset), epoch: 0, isolation };
    if !may_block {
        return Ok(call.broker.fetch_from_memory(topic, partition, from, room));
    }
    let FetchBudget { max_bytes, mut may_use } = room;
    let mut fetch = |from| {
        let room = FetchBudget { max_bytes, may_use: Box::new(&mut may_use) };
        call.broker.read(topic)?.fetch(partition, from, room)
    };
    let has_expired = |error: &Error| matches!(error.kind(), ErrorKind::OffsetOutOfRange { requested, start, .. } if requested < start);
    Ok(Some(match fetch(from) {
        Err(error)
            if has_expired(&error) && call.was_told_to_start(topic.log(partition), offset) =>
        {
            fetch(Start { position: Position::Start, ..from })?
        }
        outcome => outcome?,
    }))
}

/// From this version on, a topic is named by its id.
const FIRST_WITH_IDS: i16 = 13;

/// Says in the terms of the request that its topic was deleted while it waited.
fn gone(refusal: Refusal, version: i16) -> Refusal {
    match refusal.message {
        Some(_) if version >= FIRST_WITH_IDS => {
            refusal.recode(Code::UnknownTopicOrPartition, Code::UnknownTopicId)
        }
        _ => refusal,
    }
}

fn size(fetched: &Fetched) -> u64 {
    fetched.entries.iter().map(|entry| entry.bytes.len() as u64).sum()
}
