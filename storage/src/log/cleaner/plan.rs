//! Deciding when a log needs cleaning, and installing the segments that a cleaning has written.

use std::sync::Arc;

use tidelog_config::TopicSettings;
use tidelog_protocol::{Offset, Timestamp};

use super::{Cleaning, Swap, is_grace_over};
use crate::log::retention::expiry_cutoff;
use crate::log::{Log, Segment};

impl Log {
    /// The earliest time at which a cleaning can be due, or `None` if none can. This holds while
    /// the log and `settings` stay as they are.
    pub fn earliest_cleaning(&self, settings: &TopicSettings) -> Option<Timestamp> {
        let oldest = self.sealed.first()?;
        if settings.compact || self.has_unerased_below(self.trimmed_to()) {
            return Some(Timestamp::MIN);
        }
        let ttl = i64::try_from(settings.ttl?.as_millis()).ok()?;
        oldest.first_append.0.checked_add(ttl).map(Timestamp)
    }

    /// The cleaning that is due, if any. With `forced_to`, one is due for as long as anything below
    /// that offset can be compacted, however little.
    pub fn plan_cleaning(
        &self,
        now: Timestamp,
        settings: &TopicSettings,
        forced_to: Option<Offset>,
    ) -> Option<Cleaning> {
        // A record that may yet be lost or truncated must not displace one that is settled.
        let settled_end = self.settled_end();
        let settled = &self.sealed[..self.sealed.partition_point(|each| each.end <= settled_end)];
        let old_enough =
            |each: &Segment| now.since(each.last_append) >= settings.min_compaction_lag;
        let stable = self.last_stable().min(settled_end).max(self.start);
        let cleanable =
            &settled[..settled.partition_point(|it| old_enough(it) && it.base < stable)];
        if !settings.compact || !self.is_due(cleanable, stable, now, settings, forced_to) {
            return self.plan_erasure(now, settings).filter(|_| forced_to.is_none());
        }
        let mut dirty = self.view(settled_end).committed(stable);
        dirty.start = dirty.start.max(self.compacted.cleaned_to);
        Some(Cleaning { dirty: Some(dirty), ..self.cleaning_of(cleanable, now, settings) })
    }

    /// The cleaning that only takes the expired and trimmed records out of the oldest segment, if that
    /// is due.
    pub fn plan_erasure(&self, now: Timestamp, settings: &TopicSettings) -> Option<Cleaning> {
        let oldest = self.sealed.get(..1).filter(|oldest| oldest[0].end <= self.settled_end())?;
        self.needs_erasure(now, settings).then(|| self.cleaning_of(oldest, now, settings))
    }

    fn cleaning_of(
        &self,
        inputs: &[Segment],
        now: Timestamp,
        settings: &TopicSettings,
    ) -> Cleaning {
        debug_assert!(
            self.earliest_cleaning(settings).is_some_and(|it| it <= now),
            "the cleaner would pass it over"
        );
        Cleaning {
            store: self.store.clone(),
            log: self.id,
            settings: *settings,
            now,
            inputs: inputs.iter().cloned().collect(),
            start: self.start,
            expired_at: expiry_cutoff(now, settings),
            log_end: self.settled_end(),
            dirty: None,
            keys: None,
            unmarked: Default::default(),
            purged_to: None,
            grace_begins: now.max(self.store.clock.now()),
            room: u64::MAX,
        }
    }

    fn is_due(
        &self,
        cleanable: &[Segment],
        stable: Offset,
        now: Timestamp,
        settings: &TopicSettings,
        forced_to: Option<Offset>,
    ) -> bool {
        let dirty_from = self.compacted.cleaned_to.max(self.start);
        let dirty = &cleanable[cleanable.partition_point(|each| each.end <= dirty_from)..];
        let bytes = |segments: &[Segment]| segments.iter().map(|each| each.len).sum::<u64>() as f64;
        let is_overdue = |oldest: &Segment| {
            settings.max_compaction_lag.is_some_and(|lag| now.since(oldest.first_append) >= lag)
        };
        let oldest = dirty.first().filter(|_| dirty_from < stable);
        let is_dirty_enough = oldest.is_some_and(|oldest| match forced_to {
            Some(end) => dirty_from < end,
            None => {
                bytes(dirty) >= settings.min_dirty_ratio * bytes(cleanable) || is_overdue(oldest)
            }
        });
        // A pass leaves alone what lies past `stable`, which a restart can move back behind a tombstone.
        let whole = cleanable.iter().filter(|each| each.end <= stable);
        let mut tombstones = whole.filter_map(|each| each.tombstones_since);
        is_dirty_enough || tombstones.any(|since| is_grace_over(since, now, settings))
    }

    /// Puts a cleaning's segments in place of the old ones, for readers at once and on disk with the
    /// next checkpoint. Gives the swap back if any of the old ones has gone meanwhile.
    pub fn install(&mut self, swap: Swap) -> Result<(), Swap> {
        let Some(first) = self.sealed.iter().position(|each| each.is(&swap.old[0])) else {
            return Err(swap);
        };
        // Expiry removes segments only from the front, so the swap's other old segments are there
        // too.
        swap.new.iter().for_each(Segment::keep);
        let (kept, old_end) = (swap.new.first().cloned(), swap.old[swap.old.len() - 1].end);
        let old = Arc::make_mut(&mut self.sealed).splice(first..first + swap.old.len(), swap.new);
        self.replaced.extend(old.filter(|old| kept.as_ref().is_none_or(|kept| !kept.is(old))));
        self.order_append_times();
        // The start may lie in a later segment, which this swap has not erased.
        let erased_to = swap.start.min(old_end);
        if first == 0 && erased_to > self.erased_to {
            (self.erased_to, self.last_erased) = (erased_to, Some(swap.planned_at));
        }
        let compacted = &mut self.compacted;
        compacted.cleaned_to = compacted.cleaned_to.max(swap.cleaned_to);
        if let Some(purged_to) = swap.purged_to {
            compacted.purged_to = compacted.purged_to.max(purged_to);
            compacted.purged_at = self.store.clock.now();
        }
        self.start = self.start.max(swap.start);
        self.changed = true;
        Ok(())
    }
}
