//! A shard's watermark: the lowest of those of its origins that are not idle.
//!
//! That a partition is idle is old news by the time it is heard, and whoever said so may have died since. So before the watermark passes
//! an idle partition, the broker is asked where that ends, and its reader must have said that it is idle that far. A record
//! is thus never late for having waited to be read.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::parcel::{Mark, Origin};
use crate::stream::time::{DAWN, END};

/// Where partitions end, by input and partition.
pub type Ends = HashMap<(usize, u32), u64>;

/// How far an origin has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub watermark: i64,
    /// If it is idle, the offset that it has read to. A shard has none to tell, and says 0.
    pub idle_at: Option<u64>,
    /// Whether it is a partition of an input that has, or may have, a backlog.
    pub is_behind: bool,
}

impl Progress {
    pub const NONE: Progress = Progress { watermark: DAWN, idle_at: None, is_behind: true };
}

/// What a step's records come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feeder {
    Input(usize),
    /// It stands apart if no other feeder has an input in common with it.
    Step {
        stands_apart: bool,
    },
}

/// A watermark that holds once these origins are idle at these offsets.
#[derive(Debug)]
struct Pending {
    watermark: i64,
    ends: Vec<(Origin, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Watermarks {
    origins: BTreeMap<Origin, Progress>,
    /// It never goes back, though an origin that wakes up, or is new, may be behind it.
    lowest: i64,
    #[serde(skip)]
    feeders: Vec<Feeder>,
    #[serde(skip)]
    pending: Option<Pending>,
}

impl Watermarks {
    /// Each of `origins` holds everything back until it is heard from.
    pub fn expecting(
        feeders: Vec<Feeder>,
        origins: impl IntoIterator<Item = Origin>,
    ) -> Watermarks {
        let origins = origins.into_iter().map(|origin| (origin, Progress::NONE)).collect();
        Watermarks { origins, lowest: DAWN, feeders, pending: None }
    }

    pub fn restore(&mut self, mut saved: Watermarks) {
        self.origins.append(&mut saved.origins);
        self.lowest = saved.lowest;
    }

    pub fn hear(&mut self, Mark { feeder, partition, watermark, idle_at, is_behind }: Mark) {
        let known = self.origins.entry(Origin(feeder, partition)).or_insert(Progress::NONE);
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

    /// The partitions that have a backlog, by input, each with its watermark.
    pub fn behind(&self) -> impl Iterator<Item = ((usize, u32), i64)> {
        let behind = self.unfinished().filter(|(_, it)| it.is_behind);
        behind.filter_map(|(origin, it)| Some(((self.input_of(origin)?, origin.1), it.watermark)))
    }

    /// The idle partitions that the watermark would pass, by input, if it were sure that they still are.
    pub fn doubts(&self) -> Vec<(usize, u32)> {
        let hope = self.hope();
        if self.pending.is_some() || hope <= self.lowest {
            return Vec::new();
        }
        self.idle_behind(hope).map(|(input, origin, _)| (input, origin.1)).collect()
    }

    /// Takes where the partitions of [`Watermarks::doubts`] end. Nothing may have been heard in between.
    pub fn check(&mut self, ends: &Ends) {
        if self.doubts().is_empty() {
            return;
        }
        let watermark = self.hope();
        let end =
            |(input, origin, _): (_, Origin, _)| Some((origin, *ends.get(&(input, origin.1))?));
        let ends: Option<_> = self.idle_behind(watermark).map(end).collect();
        self.pending = ends.map(|ends| Pending { watermark, ends });
    }

    /// Moves up to what has been heard. Gives the lowest mark and origin that a record can still come with.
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
        let hope = self.hope();
        let sure = self.idle_behind(hope).map(|(.., watermark)| watermark).min().unwrap_or(hope);
        self.lowest = self.lowest.max(sure);
        let awake = self.awake().map(|(origin, watermark)| (self.lowest.max(watermark), origin));
        awake.fold((self.lowest, Origin(u32::MAX, u32::MAX)), Ord::min)
    }

    /// The watermark, if all that are said to be idle still are.
    fn hope(&self) -> i64 {
        self.awake().map(|(_, watermark)| watermark).min().unwrap_or_else(|| {
            // No input holds back the one that is furthest ahead, but a step has results yet to come.
            let of = |is_input: bool| {
                let of_kind = self
                    .unfinished()
                    .filter(move |(it, _)| self.input_of(*it).is_some() == is_input);
                of_kind.map(|(_, progress)| progress.watermark)
            };
            of(false).chain(of(true).max()).min().unwrap_or(END)
        })
    }

    /// An origin that is over is left out, lest it make the watermark leap past those that are only idle.
    fn unfinished(&self) -> impl Iterator<Item = (Origin, Progress)> {
        self.origins.iter().map(|(origin, it)| (*origin, *it)).filter(|(_, it)| it.watermark < END)
    }

    /// The shards of a step wake for the same records, one after another. So all count once one does, and
    /// always if those records also come by another way.
    fn awake(&self) -> impl Iterator<Item = (Origin, i64)> {
        let mut is_busy = Vec::from_iter(
            self.feeders.iter().map(|it| *it == Feeder::Step { stands_apart: false }),
        );
        for (origin, _) in self.unfinished().filter(|(_, it)| it.idle_at.is_none()) {
            is_busy[origin.0 as usize] = self.input_of(origin).is_none();
        }
        let awake = self
            .unfinished()
            .filter(move |(origin, it)| it.idle_at.is_none() || is_busy[origin.0 as usize]);
        awake.map(|(origin, progress)| (origin, progress.watermark))
    }

    fn idle_behind(&self, watermark: i64) -> impl Iterator<Item = (usize, Origin, i64)> {
        let idle = self
            .unfinished()
            .filter(move |(_, it)| it.idle_at.is_some() && it.watermark < watermark);
        idle.filter_map(|(origin, it)| Some((self.input_of(origin)?, origin, it.watermark)))
    }

    fn input_of(&self, origin: Origin) -> Option<usize> {
        if let Feeder::Input(input) = self.feeders[origin.0 as usize] { Some(input) } else { None }
    }
}
