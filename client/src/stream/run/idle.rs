//! Detects idle input partitions. Receiving no records is not proof, because the broker may be
//! unreachable or the job behind. So the broker is asked where each quiet partition ends, and the
//! partition is idle only once the job has read that far.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tidelog_streams::engine::{Ends, Engine, Node, millis};

use super::plan::{Plan, now};
use crate::PartitionOffset;
use crate::consumer::PartitionStatus;

/// The milliseconds between checks, unless partitions become idle sooner than this.
const INTERVAL: i64 = 500;
/// A broker that takes longer than this to answer has had an outage. Its producers need time to
/// reconnect too, so the wait for idleness restarts.
pub const OUTAGE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct IdleDetector {
    /// By input and partition: an end offset that the job has yet to reach, and when it was looked
    /// up.
    ends: HashMap<(usize, u32), (PartitionOffset, i64)>,
    watched_at: i64,
}

impl IdleDetector {
    pub fn is_due(&self, plan: &Plan, now: i64) -> bool {
        now - self.watched_at >= INTERVAL.min(millis(plan.options.idle_after))
    }

    pub async fn check(
        &mut self,
        plan: &Plan,
        engine: &mut Engine,
        statuses: &[PartitionStatus],
        now: i64,
    ) {
        self.watched_at = now;
        let idle_after = millis(plan.options.idle_after);
        let mut quiet = BTreeSet::new();
        for (input, partition, state) in engine.input_partitions() {
            state.tick(now);
            if state.needs_end_offset(now, idle_after)
                && !self.ends.contains_key(&(input, partition))
            {
                quiet.insert((input, partition));
            }
        }
        let Some(ends) = look_up(plan, quiet).await else { return self.reset(engine) };
        self.ends.extend(ends.into_iter().map(|(input, end)| ((input, end.partition), (end, now))));
        for PartitionStatus { bookmark, .. } in statuses.iter().filter(|it| it.has_position) {
            let Node::Input(input) = plan.node(&bookmark.topic) else { continue };
            let place = (input, bookmark.partition);
            if let Some(&(end, then)) =
                self.ends.get(&place).filter(|it| bookmark.offset >= it.0.offset)
            {
                self.ends.remove(&place);
                let state = engine.input_partition(input, end.partition, "");
                state.caught_up(then, end.complete_at, idle_after);
            }
        }
    }

    /// Restarts the wait for idleness, after a time in which no record could have been received.
    pub fn reset(&mut self, engine: &mut Engine) {
        self.ends.clear();
        engine.input_partitions().for_each(|(.., state)| state.restart_idle_timer(now()));
    }
}

/// Looks up the ends of the idle partitions that a shard's watermark is about to pass, and tells
/// the shards.
pub async fn confirm_idle_partitions(plan: &Plan, engine: &mut Engine) {
    let idle_to_confirm = engine.watermarks().flat_map(|it| it.idle_to_confirm()).collect();
    let found = look_up(plan, idle_to_confirm).await.into_iter().flatten();
    let ends = Ends::from_iter(found.map(|(input, end)| ((input, end.partition), end.offset.0)));
    engine.watermarks().for_each(|it| it.confirm_idle(&ends));
}

/// Returns the end offsets of these input partitions, including open transactions, or `None` if the
/// broker is unreachable.
async fn look_up(
    plan: &Plan,
    places: BTreeSet<(usize, u32)>,
) -> Option<Vec<(usize, PartitionOffset)>> {
    let (admin, mut ends) = (plan.client.with_timeout(OUTAGE).admin(), Vec::new());
    for (input, node) in plan.topology.inputs.iter().enumerate() {
        let partitions = Vec::from_iter(places.range((input, 0)..(input + 1, 0)).map(|it| it.1));
        if !partitions.is_empty() {
            let found = admin.high_watermarks(&node.topic, &partitions);
            ends.extend(found.await.ok()?.into_iter().map(|end| (input, end)));
        }
    }
    Some(ends)
}
