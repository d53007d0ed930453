//! A shard's watermark, which is the lowest watermark among its origins that are not idle.
//!
//! A report that a partition is idle may be out of date when it arrives, and its sender may have
//! died since. So the watermark passes an idle partition only after a check: the broker is asked
//! where the partition ends, and the partition's reader must have reported being idle at that
//! offset. A record is thus never late merely because it waited to be read.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::shuffle::{Origin, WatermarkUpdate};
use crate::time::{END_OF_INPUT, NO_WATERMARK};

/// The end offsets of partitions, by input and partition.
pub type Ends = HashMap<(usize, u32), u64>;

/// How far an origin has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub watermark: i64,
    /// If the origin is idle, the offset that it has read to. An idle shard has no offset, and
    /// reports 0.
    pub idle_at: Option<u64>,
    /// Whether the origin is an input partition that has, or may have, a backlog.
    pub is_behind: bool,
}

impl Progress {
    pub const NONE: Progress = Progress { watermark: NO_WATERMARK, idle_at: None, is_behind: true };
}

/// The kind of one of a step's upstream nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upstream {
    Input(usize),
    /// A step is independent if it shares no input with any other of the upstream nodes.
    Step {
        is_independent: bool,
    },
}

/// A watermark that takes effect once these origins report being idle at these offsets.
#[derive(Debug)]
struct Pending {
    watermark: i64,
    ends: Vec<(Origin, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Watermarks {
    origins: BTreeMap<Origin, Progress>,
    /// The shard's watermark. It never goes back, although a new or newly active origin may be
    /// behind it.
    lowest: i64,
    #[serde(skip)]
    upstreams: Vec<Upstream>,
    #[serde(skip)]
    pending: Option<Pending>,
}

impl Watermarks {
    /// Each of `origins` holds the watermark at its minimum until it has reported its progress.
    pub fn expecting(
        upstreams: Vec<Upstream>,
        origins: impl IntoIterator<Item = Origin>,
    ) -> Watermarks {
        let origins = origins.into_iter().map(|origin| (origin, Progress::NONE)).collect();
        Watermarks { origins, lowest: NO_WATERMARK, upstreams, pending: None }
    }

    pub fn restore(&mut self, mut saved: Watermarks) {
        self.origins.append(&mut saved.origins);
        self.lowest = saved.lowest;
    }

    pub fn update(&mut self, update: WatermarkUpdate) {
        let WatermarkUpdate { upstream, partition, watermark, idle_at, is_behind } = update;
        let known = self.origins.entry(Origin(upstream, partition)).or_insert(Progress::NONE);
        *known = Progress { watermark: known.watermark.max(watermark), idle_at, is_behind };
    }

    #[inline]
    pub fn lowest(&self) -> i64 {
        self.lowest
    }

    /// Whether no origin is expected to send anything.
    pub fn is_idle(&self) -> bool {
        self.unfinished().all(|(_, it)| it.idle_at.is_some())
    }

    /// The input partitions that have a backlog, each with its watermark.
    pub fn backlog(&self) -> impl Iterator<Item = ((usize, u32), i64)> {
        let backlog = self.unfinished().filter(|(_, it)| it.is_behind);
        backlog.filter_map(|(origin, it)| Some(((self.input_of(origin)?, origin.1), it.watermark)))
    }

    /// Returns the idle input partitions that the watermark would pass if their idleness were
    /// confirmed.
    pub fn idle_to_confirm(&self) -> Vec<(usize, u32)> {
        let unconfirmed = self.unconfirmed();
        if self.pending.is_some() || unconfirmed <= self.lowest {
            return Vec::new();
        }
        self.idle_behind(unconfirmed).map(|(input, origin, _)| (input, origin.1)).collect()
    }

    /// Takes the end offsets of [`Watermarks::idle_to_confirm`]. No update may have been applied in between.
    pub fn confirm_idle(&mut self, ends: &Ends) {
        if self.idle_to_confirm().is_empty() {
            return;
        }
        let watermark = self.unconfirmed();
        let end =
            |(input, origin, _): (_, Origin, _)| Some((origin, *ends.get(&(input, origin.1))?));
        let ends: Option<_> = self.idle_behind(watermark).map(end).collect();
        self.pending = ends.map(|ends| Pending { watermark, ends });
    }

    /// Advances the watermark. Returns the lowest watermark and origin that a record can still
    /// arrive with.
    pub fn advance(&mut self) -> (i64, Origin) {
        if let Some(pending) = self.pending.take() {
            let mut idle =
                pending.ends.iter().map(|(origin, end)| (self.origins[origin].idle_at, *end));
            if idle.clone().all(|(at, end)| at >= Some(end)) {
                self.lowest = self.lowest.max(pending.watermark);
            } else if idle.all(|(at, _)| at.is_some()) {
                self.pending = Some(pending);
            }
        }
        let unconfirmed = self.unconfirmed();
        let idle = self.idle_behind(unconfirmed).map(|(.., watermark)| watermark);
        let confirmed = idle.min().unwrap_or(unconfirmed);
        self.lowest = self.lowest.max(confirmed);
        let active = self.active().map(|(origin, watermark)| (self.lowest.max(watermark), origin));
        active.fold((self.lowest, Origin(u32::MAX, u32::MAX)), Ord::min)
    }

    /// What the watermark would be if every origin that reported being idle still is.
    fn unconfirmed(&self) -> i64 {
        self.active().map(|(_, watermark)| watermark).min().unwrap_or_else(|| {
            // Every origin is idle. The input that is furthest ahead sets the watermark, but an
            // idle step still holds it back, because the step has results yet to come.
            let of = |is_input: bool| {
                let of_kind = self
                    .unfinished()
                    .filter(move |(it, _)| self.input_of(*it).is_some() == is_input);
                of_kind.map(|(_, progress)| progress.watermark)
            };
            of(false).chain(of(true).max()).min().unwrap_or(END_OF_INPUT)
        })
    }

    /// The origins that have not ended. An ended origin's watermark is the highest possible, so
    /// counting it would move the shard's watermark past every idle origin.
    fn unfinished(&self) -> impl Iterator<Item = (Origin, Progress)> {
        self.origins
            .iter()
            .map(|(origin, it)| (*origin, *it))
            .filter(|(_, it)| it.watermark < END_OF_INPUT)
    }

    /// The origins that hold back the watermark. The shards of an upstream step become active one
    /// after another for the same input, so all of them count once one is active. They always count
    /// if that input also arrives by another path.
    fn active(&self) -> impl Iterator<Item = (Origin, i64)> {
        let mut is_busy = Vec::from_iter(
            self.upstreams.iter().map(|it| *it == Upstream::Step { is_independent: false }),
        );
        for (origin, _) in self.unfinished().filter(|(_, it)| it.idle_at.is_none()) {
            is_busy[origin.0 as usize] = self.input_of(origin).is_none();
        }
        let active = self
            .unfinished()
            .filter(move |(origin, it)| it.idle_at.is_none() || is_busy[origin.0 as usize]);
        active.map(|(origin, progress)| (origin, progress.watermark))
    }

    fn idle_behind(&self, watermark: i64) -> impl Iterator<Item = (usize, Origin, i64)> {
        let idle = self
            .unfinished()
            .filter(move |(_, it)| it.idle_at.is_some() && it.watermark < watermark);
        idle.filter_map(|(origin, it)| Some((self.input_of(origin)?, origin, it.watermark)))
    }

    fn input_of(&self, origin: Origin) -> Option<usize> {
        if let Upstream::Input(input) = self.upstreams[origin.0 as usize] {
            Some(input)
        } else {
            None
        }
    }
}
