//! Planning which copies to move: off the nodes that are leaving or lost, and then towards an even load.
//!
//! The planner tries its moves on a clone of the metadata, so each choice sees the loads that the earlier
//! ones will leave. It evens out counts, and knows nothing of bytes or traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{self, Break, Continue};

use tidelog_storage::log::LogId;

use crate::command::MoveRequest;
use crate::layouts::Load;
use crate::metadata::Metadata;
use crate::node::{Duty, NodeId};

/// A first look gives up on a node once this many of its copies in a row have had nowhere to go.
const QUICK_PATIENCE: usize = 64;

struct Planner {
    future: Metadata,
    /// The nodes that may be given copies.
    fit: Vec<NodeId>,
    max_incoming: usize,
    moved: BTreeSet<LogId>,
    /// How many moves have been planned, of which several may be of one log.
    steps: usize,
}

/// A step of the planning, which breaks once a node has as many copies on their way as it may have.
type Step = ControlFlow<()>;

impl Metadata {
    /// The moves to begin now. No node gets more than `max_incoming` copies at a time, so a large change
    /// takes many calls.
    pub fn plan_moves(&self, is_balancing: bool, max_incoming: usize) -> Vec<MoveRequest> {
        let fit = self.nodes.keys().copied().filter(|id| self.is_fit(*id)).collect();
        let mut planner =
            Planner { future: self.clone(), fit, max_incoming, moved: BTreeSet::new(), steps: 0 };
        if planner.evacuate().is_continue() && is_balancing && self.absent_node().is_none() {
            // Racks may keep a node's load high for good, and trying all its copies in every call is slow.
            if planner.balance(QUICK_PATIENCE).is_continue() && planner.moved.is_empty() {
                let _ = planner.balance(usize::MAX);
            }
        }
        let request = |log| {
            let destination = |it: &Metadata| Some(it.partition(log)?.destination().to_vec());
            let (from, to) = (destination(self)?, destination(&planner.future)?);
            (from != to).then_some(MoveRequest { log, from, to })
        };
        planner.moved.iter().copied().filter_map(request).collect()
    }

    /// A node that should have its share, and cannot take any now. Balancing waits for it. It does not wait
    /// for a full disk, which may need the moves.
    pub fn absent_node(&self) -> Option<NodeId> {
        let mut expected = self.nodes.iter().filter(|(_, it)| it.duty == Duty::Full && !it.is_lost);
        expected.find(|(id, node)| !node.is_fit() && !self.is_full(**id)).map(|(id, _)| *id)
    }

    /// At most `limit` partitions that can be handed back to their preferred leaders. The coordinators stay
    /// where they are, since moving one makes all its clients look for it again.
    pub fn leaders_to_return(&self, limit: usize) -> Vec<LogId> {
        let can_return = |log: &LogId| {
            self.partition(*log).is_some_and(|state| self.is_fit(state.preferred_leader()))
        };
        self.topics.displaced().filter(can_return).take(limit).collect()
    }
}

impl Planner {
    fn evacuate(&mut self) -> Step {
        for (id, node) in self.future.nodes.clone().iter() {
            let loses_all = node.is_lost || node.duty == Duty::Leaving;
            if !loses_all && node.duty != Duty::Draining {
                continue;
            }
            for log in self.future.topics.hosted_by(*id) {
                // A draining node cannot hand over a partition that has no other copy.
                if loses_all || self.destination(log).len() == 1 {
                    self.replace(log, *id, |_, _| true)?;
                }
            }
        }
        Continue(())
    }

    fn balance(&mut self, patience: usize) -> Step {
        self.even_out(|load| load.planned, Planner::shed_replica, patience)?;
        self.spread_over_racks()?;
        self.even_out(|load| load.planned, Planner::shed_replica, patience)?;
        self.even_out(|load| load.preferred, Planner::shed_leader, usize::MAX)
    }

    /// Offers `shed` one log after another of whichever node has the highest `count`, until the counts
    /// are even, or nothing more can be shed. A node is given up after `patience` offers in a row
    /// that were not taken.
    fn even_out(
        &mut self,
        count: fn(Load) -> usize,
        shed: fn(&mut Planner, LogId, NodeId) -> Step,
        patience: usize,
    ) -> Step {
        let logs_of = |id: &NodeId| (*id, (self.future.topics.hosted_by(*id), 0));
        let full = self.future.nodes.keys().filter(|id| self.future.is_full(**id));
        let mut sources = BTreeMap::from_iter(self.fit.iter().chain(full).map(logs_of));
        loop {
            let count = |id: &NodeId| count(self.future.topics.load(*id));
            let lowest = self.fit.iter().map(count).min().unwrap_or_default();
            let highest = sources.iter_mut().max_by_key(|(id, _)| count(id));
            let Some((&source, (logs, misses))) =
                highest.filter(|(id, _)| is_uneven(lowest, count(id)))
            else {
                return Continue(());
            };
            match logs.next().filter(|_| *misses < patience) {
                Some(log) if log.is_internal() => {}
                Some(log) => {
                    let before = self.steps;
                    shed(self, log, source)?;
                    *misses = if self.steps == before { *misses + 1 } else { 0 };
                }
                None => drop(sources.remove(&source)),
            }
        }
    }

    fn shed_replica(&mut self, log: LogId, source: NodeId) -> Step {
        let is_new = self.future.partition(log).is_some_and(|it| it.new.contains(&source));
        self.replace(log, source, |future, Swap { target, others }| {
            !is_new
                && is_uneven(future.topics.load(target).planned, future.topics.load(source).planned)
                && future.rack_mates(target, others) <= future.rack_mates(source, others)
        })
    }

    fn spread_over_racks(&mut self) -> Step {
        let racks = BTreeSet::from_iter(self.fit.iter().map(|id| &self.future.nodes[id].rack));
        if racks.len() < 2 {
            return Continue(());
        }
        for source in self.fit.clone() {
            for log in self.future.topics.hosted_by(source) {
                // The count includes the copy on `source` itself.
                if self.future.rack_mates(source, &self.destination(log)) > 1 {
                    self.replace(log, source, |future, Swap { target, others }| {
                        future.rack_mates(target, others) < future.rack_mates(source, others)
                    })?;
                }
            }
        }
        Continue(())
    }

    /// Makes another of the partition's copies its preferred leader, which moves no data.
    fn shed_leader(&mut self, log: LogId, source: NodeId) -> Step {
        let (mut to, preferred) =
            (self.destination(log), |id| self.future.topics.load(id).preferred);
        let places = (1..to.len()).filter(|place| self.future.is_fit(to[*place]));
        if let Some(place) = places.min_by_key(|place| preferred(to[*place]))
            && to[0] == source
            && is_uneven(preferred(to[place]), preferred(source))
        {
            to.swap(0, place);
            self.plan(log, to);
        }
        Continue(())
    }

    /// Moves the copy on `source` to the best node for it, if there is one and that `is_worthwhile`.
    fn replace(
        &mut self,
        log: LogId,
        source: NodeId,
        is_worthwhile: impl Fn(&Metadata, Swap) -> bool,
    ) -> Step {
        let (mut to, future) = (self.destination(log), &self.future);
        let Some(place) = to.iter().position(|it| *it == source) else { return Continue(()) };
        let others = Vec::from_iter(to.iter().copied().filter(|it| *it != source));
        let candidates = self.fit.iter().copied().filter(|it| *it != source);
        // Without a leader there is nothing to copy from.
        if let Some(target) = future.best_beside(&others, candidates)
            && future.partition(log).is_some_and(|it| it.leader.is_some())
            && is_worthwhile(future, Swap { target, others: &others })
        {
            if future.topics.load(target).incoming >= self.max_incoming {
                return Break(());
            }
            to[place] = target;
            self.plan(log, to);
        }
        Continue(())
    }

    fn destination(&self, log: LogId) -> Vec<NodeId> {
        self.future.partition(log).expect("planning deletes no topic").destination().to_vec()
    }

    fn plan(&mut self, log: LogId, to: Vec<NodeId>) {
        self.future.edit(log, |state| state.move_to(to));
        self.moved.insert(log);
        self.steps += 1;
    }
}

/// Whether two nodes' counts differ by enough for a move. Evening out the last percent of a large cluster
/// would take many rounds, each of which looks at every partition.
fn is_uneven(lower: usize, higher: usize) -> bool {
    higher > lower + (lower / 100).max(1)
}

/// A copy that would go to `target`, while the partition's `others` stay where they are.
struct Swap<'a> {
    target: NodeId,
    others: &'a [NodeId],
}
