//! Keeps the partitions of a replay abreast.
//!
//! Partitions are read at about the same bytes a second, so in event time a sparse one runs ahead of a dense one, and
//! those of a running copy run ahead of a dead one's. None of the windows in between can close. So as memory fills, a
//! partition is allowed less and less of a lead over those that have records waiting.
//!
//! That changes only the order of reading. Nobody waits for a partition that has nothing to read, and the one that
//! is furthest behind waits for nobody.

use std::collections::HashSet;

use super::{Engine, Node};

/// The most lead that is measured. Another copy's watermark takes a few commits to be heard, which must not look like one.
const MAX_LEAD: usize = 8;

/// A lane's watermark at the last commits for which it read anything, the latest first. A lead is
/// counted in those, since a span of event time says nothing about how much it holds.
#[derive(Debug)]
pub struct Trail([i64; MAX_LEAD + 1]);

impl Trail {
    pub fn new(watermark: i64) -> Trail {
        Trail([watermark; _])
    }

    pub fn push(&mut self, watermark: i64) {
        self.0.rotate_right(1);
        self.0[0] = watermark;
    }
}

/// Any lead up to a quarter of the limit, and none from three quarters.
fn allowed_lead(entries: usize, max_entries: usize) -> Option<usize> {
    let excess = entries.checked_sub(max_entries / 4)?;
    Some(MAX_LEAD.saturating_sub(2 * MAX_LEAD * excess / max_entries.max(1)))
}

impl Engine {
    /// The lanes that should not be read for now, by input and partition.
    pub fn too_far_ahead(&mut self) -> HashSet<(usize, u32)> {
        let lead = allowed_lead(self.resident(), self.layout.max_entries);
        // A disk has room for any lead.
        let Some(lead) = lead.filter(|_| self.layout.state_dir.is_none()) else {
            return HashSet::new();
        };
        let (rears, mut ahead) = (self.rears(), HashSet::new());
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

    /// For each input, the lowest watermark of a partition that has records waiting, in any copy.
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
