//! Reading partitions that other nodes lead, for a client that knows only this node.
//!
//! A pass cannot wait for the network. So the cursors at the front of the queue have their batches fetched
//! before it, and the pass ends at the first such cursor that has none.

use futures_util::future::join_all;
use tidelog_protocol::Position;

use super::context::ReadContext;
use super::cursors::Cursors;
use super::pass::expired_offset;
use super::reply::Reply;
use crate::partitions::ReadFrom;
use crate::threads;

/// The most cursors that are fetched for before one pass. They share the size of the reply.
const MAX_CURSORS: usize = 16;
const MIN_BYTES: u64 = 16 << 10;
const MAX_BYTES: u64 = 16 << 20;

/// A cursor to fetch for.
pub struct Planned {
    /// Its place in the queue.
    place: usize,
    max_bytes: u64,
    skips_expired: bool,
}

pub fn plan<K: Ord + Clone + Send + 'static>(
    cursors: &Cursors<K>,
    reply: &impl Reply,
) -> Vec<Planned> {
    let remote = cursors.queued().enumerate().filter(|(_, it)| it.topic.is_remote(it.partition));
    let wanted =
        remote.filter_map(|(place, it)| Some((place, it, reply.max_bytes(it)?.min(MAX_BYTES))));
    let wanted = Vec::from_iter(wanted.take(MAX_CURSORS));
    let share = |bytes: u64| bytes.min(MIN_BYTES.max(bytes / wanted.len() as u64));
    let planned = wanted.iter().map(|&(place, cursor, bytes)| Planned {
        place,
        max_bytes: share(bytes),
        skips_expired: cursor.offset().is_some_and(|offset| reply.skips_expired(cursor, offset)),
    });
    planned.collect()
}

pub async fn fetch<K: Ord + Clone + Send + 'static>(
    context: &ReadContext,
    cursors: &mut Cursors<K>,
    plan: Vec<Planned>,
) {
    let fetches =
        Vec::from_iter(plan.iter().filter_map(|&Planned { place, max_bytes, skips_expired }| {
            let (cursor, access) = (cursors.queued_mut(place)?, context.access.clone());
            let (topic, partition, from) = (cursor.topic.clone(), cursor.partition, cursor.from);
            // The lead may pass to this node meanwhile, and the fetch then reads files.
            Some(threads::run_async(async move {
                let source = access.read(&topic)?;
                match source.fetch_from_leader(partition, from, max_bytes).await {
                    Err(error) if skips_expired && expired_offset(&error).is_some() => {
                        let from = ReadFrom { position: Position::Start, ..from };
                        source.fetch_from_leader(partition, from, max_bytes).await
                    }
                    outcome => outcome,
                }
            }))
        }));
    let _busy = context.memory.busy();
    let all = join_all(fetches).await;
    for (Planned { place, .. }, fetched) in plan.into_iter().zip(all) {
        cursors.queued_mut(place).expect("the queue has not changed").forwarded =
            Some(Box::new(fetched));
    }
}

/// Drops the batches that a pass had no room for, since no memory pool has paid for them.
pub fn drop_unused<K: Ord + Clone + Send + 'static>(cursors: &mut Cursors<K>) {
    let count = cursors.queued().len();
    for place in 0..count {
        cursors.queued_mut(place).into_iter().for_each(|cursor| cursor.forwarded = None);
    }
}
