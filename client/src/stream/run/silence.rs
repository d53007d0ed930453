//! Finds the partitions that are silent. Hearing nothing is not enough, since the broker may be away or the
//! job behind, so the broker is asked where each ends.

use std::collections::HashMap;
use std::time::Duration;

use super::Plan;
use crate::consumer::Holding;
use crate::stream::engine::{Engine, Node};
use crate::stream::time::millis;
use crate::{Isolation, Offset, Position};

/// How often the clock is looked at, unless partitions fall idle sooner than this.
const INTERVAL: i64 = 500;
/// A broker that takes longer than this to answer was away, and its producers need time to come back too.
pub const OUTAGE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Silence {
    /// By input and partition: where it ended at some time, which the job has yet to reach.
    ends: HashMap<(usize, u32), (Offset, i64)>,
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
        let mut quiet = vec![Vec::new(); plan.graph.inputs.len()];
        for (input, partition, lane) in engine.lanes() {
            lane.tick(now);
            if lane.is_quiet(now, idle_after) && !self.ends.contains_key(&(input, partition)) {
                quiet[input].push(partition);
            }
        }
        let admin = plan.client.with_timeout(OUTAGE).admin();
        for (input, partitions) in quiet.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            // Records in an open transaction are no silence.
            let topic = &plan.graph.inputs[input].source.topic;
            match admin
                .list_offsets_with(topic, partitions, Position::End, Isolation::Uncommitted)
                .await
            {
                Ok(ends) => self
                    .ends
                    .extend(ends.iter().map(|it| ((input, it.partition), (it.offset, now)))),
                Err(_) => return self.forget(engine),
            }
        }
        for Holding { bookmark, .. } in holdings.iter().filter(|it| it.is_placed) {
            let Node::Input(input) = plan.node(&bookmark.topic) else { continue };
            let place = (input, bookmark.partition);
            if let Some(&(_, then)) =
                self.ends.get(&place).filter(|(end, _)| bookmark.offset >= *end)
            {
                self.ends.remove(&place);
                engine.open_lane(input, bookmark.partition, "").caught_up(then, idle_after);
            }
        }
    }

    /// Begins to count anew, after a time in which nothing could have been heard.
    pub fn forget(&mut self, engine: &mut Engine) {
        self.ends.clear();
        engine.lanes().for_each(|(.., lane)| lane.listen_afresh(super::now()));
    }
}
