//! A shard's watermark: the lowest of those of its origins that are not idle.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::parcel::{Mark, Origin};
use crate::stream::time::{DAWN, END, NEVER};

#[derive(Debug, Serialize, Deserialize)]
pub struct Watermarks {
    /// Each origin's watermark, and whether it is idle.
    origins: BTreeMap<Origin, (i64, bool)>,
    /// It never goes back, though an origin that wakes up, or is new, may be behind it.
    lowest: i64,
}

impl Watermarks {
    /// Each of `origins` holds everything back until it is heard from.
    pub fn expecting(origins: impl IntoIterator<Item = Origin>) -> Watermarks {
        let origins = origins.into_iter().map(|origin| (origin, (DAWN, false))).collect();
        Watermarks { origins, lowest: DAWN }
    }

    pub fn restore(&mut self, mut saved: Watermarks) {
        self.origins.append(&mut saved.origins);
        self.lowest = saved.lowest;
    }

    pub fn hear(&mut self, mark: Mark) {
        let known =
            self.origins.entry(Origin(mark.feeder, mark.partition)).or_insert((DAWN, false));
        *known = (known.0.max(mark.watermark), mark.is_idle);
    }

    #[inline]
    pub fn lowest(&self) -> i64 {
        self.lowest
    }

    /// Whether no origin is expected to send anything.
    pub fn is_idle(&self) -> bool {
        self.awake().next().is_none()
    }

    /// Moves up to what has been heard. Gives the lowest mark and origin that a record can still come with.
    pub fn advance(&mut self) -> (i64, Origin) {
        // Where all are idle, none holds back the one that is furthest ahead.
        let unfinished = self.origins.values().map(|(mark, _)| *mark).filter(|mark| *mark < END);
        let furthest = || unfinished.max().unwrap_or(END);
        let frontier = self.awake().min();
        self.lowest = self.lowest.max(frontier.map_or_else(furthest, |(mark, _)| mark));
        frontier.unwrap_or((NEVER, Origin(0, 0)))
    }

    fn awake(&self) -> impl Iterator<Item = (i64, Origin)> {
        // An origin that is over must not make the watermark leap past those that are only idle.
        let awake = self.origins.iter().filter(|(_, (mark, is_idle))| !is_idle && *mark < END);
        awake.map(|(origin, (mark, _))| (self.lowest.max(*mark), *origin))
    }
}
