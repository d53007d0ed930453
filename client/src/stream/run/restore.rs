//! Restores the partitions that a copy is assigned: an input partition's watermark from its
//! bookmark, and a shard's state from its changelog.

use tidelog_streams::engine::{Engine, Node};

use super::plan::{Plan, now};
use super::topics::SETTINGS_KEY;
use crate::consumer::PartitionStatus;
use crate::{Consumer, Result, Source, TopicPartition};

/// The metadata of a shard's bookmark. It marks a bookmark that was committed together with state.
pub const HAS_STATE: &str = "state";
/// How many entries are restored between checks of the limit on memory.
const BETWEEN_CHECKS: u64 = 4096;

/// Restores the `assigned` partitions. The engine must have nothing uncommitted.
pub async fn restore_assigned(
    plan: &Plan,
    engine: &mut Engine,
    member: &mut Consumer,
    assigned: &[TopicPartition],
) -> Result<()> {
    let mut shards = vec![Vec::new(); plan.steps.len()];
    for PartitionStatus { bookmark, .. } in member.partition_statuses() {
        let (topic, partition) = (&bookmark.topic, bookmark.partition);
        if !assigned.iter().any(|it| it.partition == partition && it.topic == *topic) {
            continue;
        }
        let metadata = member.assigned_metadata(topic, partition).unwrap_or_default();
        match plan.node(topic) {
            Node::Step(step) => shards[step].push((partition, metadata == HAS_STATE)),
            Node::Input(input) => {
                let state = engine.input_partition(input, partition, metadata);
                // A run with an end may be too short to see a partition go idle, so it counts the
                // time of earlier runs.
                if plan.ends.is_none() {
                    state.restart_idle_timer(now());
                }
            }
        }
    }
    for (step, shards) in shards.iter().enumerate().filter(|(_, shards)| !shards.is_empty()) {
        let partitions = Vec::from_iter(shards.iter().map(|(shard, _)| *shard));
        partitions.iter().for_each(|shard| engine.open_shard(step, *shard));
        replay(plan, engine, member, step, &partitions).await?;
        for &(shard, has_bookmark) in shards {
            let why = match (engine.shard(step, shard).is_new(), has_bookmark) {
                (true, true) => "it has been deleted, but the group's bookmarks have not",
                (false, false) => "the group's bookmarks have been deleted or moved without it",
                _ => continue,
            };
            return Err(plan.steps[step].unusable(plan.group(), why));
        }
    }
    Ok(())
}

async fn replay(
    plan: &Plan,
    engine: &mut Engine,
    member: &mut Consumer,
    step: usize,
    shards: &[u32],
) -> Result<()> {
    let (topics, admin) = (&plan.steps[step], plan.client.admin());
    // The last stable offset could lie before a transaction that has committed and lacks only its
    // marker.
    let ends = admin.high_watermarks(&topics.state, shards);
    let source = |end: crate::PartitionOffset| {
        Source::topic(&topics.state).partitions([end.partition]).until(end.offset)
    };
    let sources = ends.await?.into_iter().map(source);
    let mut changelog =
        sources.fold(plan.client.consumer(), |it, source| it.subscribe(source)).build().await?;
    let mut restored = 0;
    while let Some(record) = changelog.next().await {
        let record = record?;
        member.keep_alive();
        match record.key().unwrap_or_default() {
            // Two copies with different settings may have started at once, and both written theirs.
            SETTINGS_KEY => topics.check(plan.group(), record.value())?,
            key => engine.shard(step, record.partition()).restore(key, record.value())?,
        }
        restored += 1;
        if restored % BETWEEN_CHECKS == 0 {
            engine.enforce_entry_limit()?;
        }
    }
    engine.enforce_entry_limit()
}
