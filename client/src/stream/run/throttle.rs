//! Pauses the inputs that are read faster than the rest of the job can use them.

use std::collections::HashMap;

use super::Plan;
use crate::Consumer;
use crate::consumer::Holding;
use crate::stream::Message;
use tidelog_streams::engine::{Engine, Node, Target};

/// The inputs wait while more parcels than this do: two commits' worth, if they are full.
const MAX_UNREAD_BATCHES: u64 = 64;
/// A shard gets a parcel and a marker from every commit, however small.
const USUAL_UNREAD: u64 = 4;

#[derive(Default)]
pub struct Throttle {
    /// The least that waits for each step and shard, by this copy's own count. The consumer hears of a shard's
    /// end only between replies, and one reply of an input can make any number of parcels.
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

    /// Counts off a parcel, whichever copy sent it.
    pub fn arrived(&mut self, step: usize, shard: u32) {
        self.in_transit.entry((step, shard)).and_modify(|count| *count = count.saturating_sub(1));
    }

    /// For when shards are taken over: their last holders have read parcels that will never arrive here.
    pub fn forget(&mut self) {
        self.in_transit.clear();
    }

    pub fn apply(&mut self, plan: &Plan, engine: &mut Engine, consumer: &mut Consumer) {
        let excess = |it: &Holding| self.waiting(plan, it).saturating_sub(USUAL_UNREAD);
        let batches: u64 = consumer.holdings().iter().map(excess).sum();
        let ahead = engine.too_far_ahead();
        self.is_pausing = consumer.pause_only(|topic, partition| match plan.node(topic) {
            Node::Input(input) => {
                batches > MAX_UNREAD_BATCHES || ahead.contains(&(input, partition))
            }
            Node::Step(_) => false,
        });
    }

    /// The parcels that are known to wait in a partition.
    fn waiting(&self, plan: &Plan, holding: &Holding) -> u64 {
        let Node::Step(step) = plan.node(&holding.bookmark.topic) else { return 0 };
        let counted = self.in_transit.get(&(step, holding.bookmark.partition)).copied();
        holding.unread.max(counted).unwrap_or(0)
    }
}
