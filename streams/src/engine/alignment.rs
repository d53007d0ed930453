//! Watermark alignment: keeps the partitions of a replay close together in event time.
//!
//! Partitions are read at about the same bytes a second, so a sparse one runs ahead of a dense one
//! in event time, and those of a running copy run ahead of a dead copy's. No window in between can
//! close, so state piles up. A partition is therefore allowed only a short lead over those that
//! have a backlog. The lead is counted in commits, because a span of event time says nothing about
//! how much data it holds.
//!
//! Alignment changes only the order of reading. No partition waits for one that keeps up with its
//! producers, and the partition that is furthest behind never waits.

use std::collections::HashSet;

use super::input_partition::MAX_LEAD;
use super::{Engine, Layout, Node};

impl Engine {
    /// The allowed lead shrinks as memory fills: from its full length at a quarter of `max_entries`
    /// to zero at three quarters. With state on disk it does not shrink.
    fn allowed_lead(&self) -> usize {
        let Layout { max_entries, state_dir, .. } = &self.layout;
        let excess = self.resident().saturating_sub(max_entries / 4);
        let cut = 2 * MAX_LEAD * excess / max_entries.max(&1);
        if state_dir.is_some() { MAX_LEAD } else { MAX_LEAD.saturating_sub(cut) }
    }

    /// Returns the partitions that should be paused, by input and partition.
    pub fn too_far_ahead(&mut self) -> HashSet<(usize, u32)> {
        let (lead, slowest_by_input) = (self.allowed_lead(), self.slowest_watermarks());
        let mut ahead = HashSet::new();
        for step in 0..self.shards.len() {
            let inputs = self.topology.inputs_of(Node::Step(step));
            let slowest = inputs.iter().filter_map(|input| slowest_by_input[*input]).min();
            for (input, partition, state) in self.input_partitions() {
                let leads = slowest.is_some_and(|slowest| state.history[lead] > slowest);
                if leads && inputs.contains(&input) && state.backlog().is_some() {
                    ahead.insert((input, partition));
                }
            }
        }
        ahead
    }

    /// For each input, the lowest watermark of a partition that has a backlog, in any copy.
    fn slowest_watermarks(&mut self) -> Vec<Option<i64>> {
        let mut backlog = Vec::from_iter(self.watermarks().flat_map(|it| it.backlog()));
        backlog.retain(|((input, partition), _)| !self.partitions[*input].contains_key(partition));
        for (input, partition, state) in self.input_partitions() {
            backlog.extend(state.backlog().map(|watermark| ((input, partition), watermark)));
        }
        let slowest =
            |input| backlog.iter().filter(|(place, _)| place.0 == input).map(|it| it.1).min();
        (0..self.partitions.len()).map(slowest).collect()
    }
}
