//! Keeps the partitions of a replay abreast.
//!
//! Partitions are read at about the same bytes a second, so in event time a sparse one runs ahead of a dense one, and
//! those of a running copy run ahead of a dead one's. None of the windows in between can close. So a partition is
//! allowed only a short lead over those that have a backlog, and less as memory fills.
//!
//! That changes only the order of reading. Nobody waits for a partition that keeps up with its producers, and
//! the one that is furthest behind waits for nobody.

use std::collections::HashSet;

use super::{Engine, Layout, Node};
use crate::stream::time::DAWN;

/// In commits. Another copy's watermark takes a few to be heard, which must not look like a lead.
const MAX_LEAD: usize = 8;

/// A lane's watermark at the last commits for which it read anything, the latest first. A lead is
/// counted in those, since a span of event time says nothing about how much it holds.
#[derive(Debug)]
pub struct Trail([i64; MAX_LEAD + 1]);

impl Trail {
    pub const NONE: Trail = Trail([DAWN; _]);

    pub fn push(&mut self, watermark: i64) {
        self.0.rotate_right(1);
        self.0[0] = watermark;
    }
}

impl Engine {
    /// It shrinks from a quarter of the limit on entries, to nothing at three quarters. A disk has no such limit.
    fn allowed_lead(&self) -> usize {
        let Layout { max_entries, state_dir, .. } = &self.layout;
        let excess = self.resident().saturating_sub(max_entries / 4);
        let cut = 2 * MAX_LEAD * excess / max_entries.max(&1);
        if state_dir.is_some() { MAX_LEAD } else { MAX_LEAD.saturating_sub(cut) }
    }

    /// The lanes that should not be read for now, by input and partition.
    pub fn too_far_ahead(&mut self) -> HashSet<(usize, u32)> {
        let (lead, rears, mut ahead) = (self.allowed_lead(), self.rears(), HashSet::new());
        for step in 0..self.seats.len() {
            let inputs = self.graph.roots(Node::Step(step));
            let Some(rear) = inputs.iter().filter_map(|input| rears[*input]).min() else {
                continue;
            };
            let lanes = self.lanes().filter(|(input, _, lane)| {
                inputs.contains(input) && lane.behind().is_some() && lane.trail.0[lead] > rear
            });
            ahead.extend(lanes.map(|(input, partition, _)| (input, partition)));
        }
        ahead
    }

    /// For each input, the lowest watermark of a partition that has a backlog, in any copy.
    fn rears(&mut self) -> Vec<Option<i64>> {
        let mut behind = Vec::from_iter(self.watermarks().flat_map(|it| it.behind()));
        behind.retain(|((input, partition), _)| !self.lanes[*input].contains_key(partition));
        behind.extend(
            self.lanes().filter_map(|(input, at, lane)| Some(((input, at), lane.behind()?))),
        );
        let rear = |input| behind.iter().filter(|(place, _)| place.0 == input).map(|it| it.1).min();
        (0..self.lanes.len()).map(rear).collect()
    }
}
