//! Pauses the inputs that are read faster than the rest of the job can use them.

use std::collections::HashMap;

use tidelog_streams::engine::{Engine, Node, Target};

use super::plan::Plan;
use crate::Consumer;
use crate::consumer::PartitionStatus;
use crate::stream::Message;

/// The inputs are paused while more shuffle batches than this are unread. That is two full commits.
const MAX_UNREAD_BATCHES: u64 = 64;
/// This many unread offsets are no backlog: a shard gets a batch and a marker from every commit.
const USUAL_UNREAD: u64 = 4;

#[derive(Default)]
pub struct Throttle {
    /// A lower bound on the unread batches of each step and shard, by this copy's own count. The
    /// consumer learns a shard's end only between replies, and one reply of an input can make any
    /// number of batches.
    in_transit: HashMap<(usize, u32), u64>,
    is_pausing: bool,
}

impl Throttle {
    pub fn is_pausing(&self) -> bool {
        self.is_pausing
    }

    pub fn sent(&mut self, messages: &[(Target, Message)]) {
        for (target, _) in messages {
            if let Target::Shuffle { step, shard } = *target {
                *self.in_transit.entry((step, shard)).or_default() += 1;
            }
        }
    }

    /// Counts a batch as read, whichever copy sent it.
    pub fn arrived(&mut self, step: usize, shard: u32) {
        self.in_transit.entry((step, shard)).and_modify(|count| *count = count.saturating_sub(1));
    }

    /// Clears the counts when shards are assigned. Their previous owners have read batches that
    /// will never arrive here.
    pub fn reset(&mut self) {
        self.in_transit.clear();
    }

    pub fn apply(&mut self, plan: &Plan, engine: &mut Engine, consumer: &mut Consumer) {
        let excess = |it: &PartitionStatus| self.waiting(plan, it).saturating_sub(USUAL_UNREAD);
        let batches: u64 = consumer.partition_statuses().iter().map(excess).sum();
        let ahead = engine.too_far_ahead();
        self.is_pausing = consumer.pause_only(|topic, partition| match plan.node(topic) {
            Node::Input(input) => {
                batches > MAX_UNREAD_BATCHES || ahead.contains(&(input, partition))
            }
            Node::Step(_) => false,
        });
    }

    /// The number of shuffle batches that are known to be unread in a partition.
    fn waiting(&self, plan: &Plan, status: &PartitionStatus) -> u64 {
        let Node::Step(step) = plan.node(&status.bookmark.topic) else { return 0 };
        let counted = self.in_transit.get(&(step, status.bookmark.partition)).copied();
        status.unread.max(counted).unwrap_or(0)
    }
}
