//! Finds the partitions that are silent. Hearing nothing is not enough, since the broker may be away or the
//! job behind, so the broker is asked where each ends.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::Plan;
use crate::consumer::Holding;
use crate::{Isolation, PartitionOffset, Position};
use tidelog_streams::engine::millis;
use tidelog_streams::engine::{Ends, Engine, Node};

/// How often the clock is looked at, unless partitions fall idle sooner than this.
const INTERVAL: i64 = 500;
/// A broker that takes longer than this to answer was away, and its producers need time to come back too.
pub const OUTAGE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Silence {
    /// By input and partition: where it ended at some time, which the job has yet to reach.
    ends: HashMap<(usize, u32), (PartitionOffset, i64)>,
    watched_at: i64,
}

impl Silence {
    pub fn is_due(&self, plan: &Plan, now: i64) -> bool {
        now - self.watched_at >= INTERVAL.min(millis(plan.options.idle_after))
    }

    pub async fn watch(
        &mut self,
        plan: &Plan,
        engine: &mut Engine,
        holdings: &[Holding],
        now: i64,
    ) {
        self.watched_at = now;
        let idle_after = millis(plan.options.idle_after);
        let mut quiet = BTreeSet::new();
        for (input, partition, reading) in engine.input_partitions() {
            reading.tick(now);
            if reading.needs_end_offset(now, idle_after)
                && !self.ends.contains_key(&(input, partition))
            {
                quiet.insert((input, partition));
            }
        }
        let Some(ends) = look_up(plan, quiet).await else { return self.forget(engine) };
        self.ends.extend(ends.into_iter().map(|(input, end)| ((input, end.partition), (end, now))));
        for Holding { bookmark, .. } in holdings.iter().filter(|it| it.has_position) {
            let Node::Input(input) = plan.node(&bookmark.topic) else { continue };
            let place = (input, bookmark.partition);
            if let Some(&(end, then)) =
                self.ends.get(&place).filter(|it| bookmark.offset >= it.0.offset)
            {
                self.ends.remove(&place);
                engine.input_partition(input, end.partition, "").caught_up(
                    then,
                    end.complete_at,
                    idle_after,
                );
            }
        }
    }

    /// Begins to count anew, after a time in which nothing could have been heard.
    pub fn forget(&mut self, engine: &mut Engine) {
        self.ends.clear();
        engine
            .input_partitions()
            .for_each(|(.., reading)| reading.restart_idle_timer(super::now()));
    }
}

/// Tells the shards where the idle partitions end that their watermarks are about to pass.
pub async fn settle_doubts(plan: &Plan, engine: &mut Engine) {
    let idle_to_confirm = engine.watermarks().flat_map(|it| it.idle_to_confirm()).collect();
    let found = look_up(plan, idle_to_confirm).await.into_iter().flatten();
    let ends = Ends::from_iter(found.map(|(input, end)| ((input, end.partition), end.offset.0)));
    engine.watermarks().for_each(|it| it.confirm_idle(&ends));
}

/// Where these partitions of these inputs end, unless the broker is away. Records in an open transaction count.
async fn look_up(
    plan: &Plan,
    places: BTreeSet<(usize, u32)>,
) -> Option<Vec<(usize, PartitionOffset)>> {
    let (admin, mut ends) = (plan.client.with_timeout(OUTAGE).admin(), Vec::new());
    for (input, node) in plan.topology.inputs.iter().enumerate() {
        let partitions = Vec::from_iter(places.range((input, 0)..(input + 1, 0)).map(|it| it.1));
        if !partitions.is_empty() {
            let found = admin.list_offsets_with(
                &node.topic,
                &partitions,
                Position::End,
                Isolation::Uncommitted,
            );
            ends.extend(found.await.ok()?.into_iter().map(|end| (input, end)));
        }
    }
    Some(ends)
}
