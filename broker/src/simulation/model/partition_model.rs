//! The model of one partition: the batch at each offset, what must survive, and what may be
//! deleted.
//!
//! An offset that belongs to no batch is a transaction marker. Nothing is removed from the front,
//! so the model also knows the records that have expired or been compacted away.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_config::TopicSettings;
use tidelog_protocol::Timestamp;
use tidelog_storage::log::LogId;

use super::{SentBatch, Transactions};

/// The most that an entry and its file add to a batch, and the most that a marker takes with them.
const FRAMING_BYTES: u64 = 128;
const MARKER_BYTES: u64 = FRAMING_BYTES + 80;

pub struct PartitionModel {
    pub log: LogId,
    pub settings: TopicSettings,
    /// Producers with lower ids are older than the topic.
    pub first_producer_id: i64,
    pub(super) was_ever_compacted: bool,
    pub(super) batches: Vec<StoredBatch>,
    /// 0 until the partition has been seen in service.
    pub epoch: u64,
    /// Each earlier epoch, with the offset at which it ended.
    endings: Vec<(u64, u64)>,
    /// Whether the power has been cut since the partition was last seen.
    lost_power: bool,
    /// Whether something that a sync failed to write has left the cache in this epoch.
    lost_pages: bool,

    pub end: u64,
    /// The furthest end that a reader has been shown.
    pub observed_end: u64,
    /// Everything below this must survive a power cut.
    durable_to: u64,
    /// The end of the last write that was made while the topic was `async`, which must survive a kill.
    async_to: u64,
    /// The offset at which the topic last became a `sync` topic.
    sync_from: u64,

    /// The furthest that trims, the TTL and the cap can have moved the start.
    pub max_start: u64,
    /// The furthest start that a reader has been shown.
    observed_start: u64,
    trimmed_to: u64,
    /// How far expiry may have come when the clock last went back, or when the settings changed
    /// without an acknowledgement. A start offset beyond this does not depend on either event.
    uncertain_expiry: Option<u64>,
    /// Whether the partition has been recovered since a reader last saw its start.
    was_recovered: bool,
    has_clock_gone_back: bool,

    /// For each producer that the partition has forgotten, the log end offset when that was
    /// noticed.
    pub(super) forgotten: BTreeMap<i64, u64>,
}

pub(super) struct StoredBatch {
    pub base: u64,
    pub sent: Arc<SentBatch>,
    pub epoch: u64,
    /// The earliest that the clock has been since it was written. Its append time is no earlier.
    pub written_at: Timestamp,
    pub append_time: Option<Timestamp>,
    /// Whether its append time may have been ahead of the clock, so that the broker may lower it.
    pub may_be_corrected: bool,
}

impl StoredBatch {
    pub fn end(&self) -> u64 {
        self.base + u64::from(self.sent.count())
    }

    pub fn earliest_append_time(&self) -> Timestamp {
        self.append_time.filter(|_| !self.may_be_corrected).unwrap_or(self.written_at)
    }
}

impl PartitionModel {
    pub fn new(log: LogId, settings: TopicSettings) -> PartitionModel {
        PartitionModel {
            log,
            settings,
            first_producer_id: 0,
            was_ever_compacted: settings.compact,
            batches: Vec::new(),
            epoch: 0,
            endings: Vec::new(),
            lost_power: false,
            lost_pages: false,
            end: 0,
            observed_end: 0,
            durable_to: 0,
            async_to: 0,
            sync_from: 0,
            max_start: 0,
            observed_start: 0,
            trimmed_to: 0,
            uncertain_expiry: None,
            was_recovered: false,
            has_clock_gone_back: false,
            forgotten: BTreeMap::new(),
        }
    }

    pub fn configure(&mut self, settings: TopicSettings) {
        if !self.settings.sync {
            self.sync_from = self.end;
        }
        self.was_ever_compacted |= settings.compact;
        self.settings = settings;
    }

    pub fn power_was_cut(&mut self) {
        self.lost_power = true;
    }

    pub fn pages_were_lost(&mut self) {
        self.lost_pages = true;
    }

    pub fn mark_expiry_uncertain(&mut self) {
        self.uncertain_expiry = Some(self.max_start);
    }

    pub fn clock_went_back(&mut self, now: Timestamp) {
        self.mark_expiry_uncertain();
        self.has_clock_gone_back = true;
        for stored in self.batches.iter_mut() {
            stored.may_be_corrected |= stored.append_time.is_none_or(|time| time > now);
            stored.written_at = stored.written_at.min(now);
        }
    }

    /// Records that the partition was recovered in `epoch`, and that the previous epoch ended at
    /// `cut`. Returns how many batches were lost.
    pub fn begin_epoch(&mut self, epoch: u64, cut: u64, transactions: &mut Transactions) -> u64 {
        let PartitionModel { log, end, durable_to, .. } = *self;
        assert!(epoch > self.epoch, "2: {log} went back from epoch {} to {epoch}", self.epoch);
        assert!(cut >= durable_to, "1: {log} was durable to {durable_to}, but now ends at {cut}");
        let may_lose = std::mem::take(&mut self.lost_pages) || self.lost_power;
        // On a `sync` topic, a write may wait in memory until it is acknowledged or shown.
        let is_kept = cut >= self.async_to.max(self.observed_end);
        assert!(is_kept || may_lose, "2: {log} fell from {end} to {cut} for no reason");
        let lost = self.batches.split_off(self.batches.partition_point(|it| it.base < cut));
        let is_whole = self.batches.last().is_none_or(|last| last.end() <= cut);
        assert!(is_whole, "2: {log} now ends at {cut}, inside a batch");
        for StoredBatch { sent, .. } in &lost {
            sent.txn.inspect(|txn| transactions.lose(*txn, sent.serial, log));
        }

        self.endings.push((self.epoch, cut));
        (self.epoch, self.end, self.durable_to, self.was_recovered) = (epoch, cut, cut, true);
        let PartitionModel {
            observed_end,
            async_to,
            sync_from,
            max_start,
            observed_start,
            forgotten,
            ..
        } = self;
        for offset in [observed_end, async_to, sync_from, max_start, observed_start] {
            *offset = cut.min(*offset);
        }
        forgotten.values_mut().for_each(|offset| *offset = cut.min(*offset));
        lost.len() as u64
    }

    /// The partition says that it has been written up to `end`.
    pub fn ends_at(&mut self, end: u64) {
        assert!(end >= self.end, "2: {} fell from {} to {end} in one epoch", self.log, self.end);
        self.grow_to(end);
        self.lost_power = false;
    }

    fn grow_to(&mut self, end: u64) {
        if std::mem::replace(&mut self.end, end) < end && !self.settings.sync {
            self.async_to = end;
        }
    }

    /// The offset at which a reader resumes if it had reached `offset` in `epoch`.
    pub fn truncate_to_epoch(&self, offset: u64, epoch: u64) -> u64 {
        let later = self.endings.iter().filter(|(ended, _)| *ended >= epoch);
        later.map(|(_, cut)| *cut).fold(offset, u64::min)
    }

    /// Checks the `actual` offset at which the broker resumes such a reader. Offsets that have been
    /// deleted are all equally good.
    pub fn check_truncation(&self, offset: u64, epoch: u64, actual: u64) {
        let expected = self.truncate_to_epoch(offset, epoch);
        assert!(
            (expected..=expected.max(self.max_start.min(offset))).contains(&actual),
            "2: offset {offset} of epoch {epoch} in {} is now {expected}, not {actual}",
            self.log
        );
    }

    pub(super) fn push(&mut self, sent: &Arc<SentBatch>, now: Timestamp, time: Option<Timestamp>) {
        let (base, sent, epoch) = (self.end, sent.clone(), self.epoch);
        self.grow_to(self.end + u64::from(sent.count()));
        // A marker that is ahead of the clock holds the next batch there too.
        let may_be_corrected = self.has_clock_gone_back && time.is_none_or(|time| time > now);
        let (written_at, append_time) = (now, time);
        self.batches.push(StoredBatch {
            base,
            sent,
            epoch,
            written_at,
            append_time,
            may_be_corrected,
        });
    }

    /// Someone has been told that everything below `end` is durable.
    pub fn require_durable(&mut self, end: u64) {
        self.durable_to = self.durable_to.max(end);
    }

    /// A trim to `start` may have taken effect, and has if it `is_acknowledged`.
    pub fn trim(&mut self, start: u64, is_acknowledged: bool) {
        self.max_start = self.max_start.max(start);
        if is_acknowledged {
            self.trimmed_to = self.trimmed_to.max(start);
            self.observed_start = self.observed_start.max(start);
            self.require_durable(start);
        }
    }

    /// Allows the start offset to pass whatever the TTL and the size cap may delete at `now`.
    pub fn apply_retention(&mut self, now: Timestamp) {
        if self.settings.paused {
            return;
        }
        let kept = &self.batches[self.batches.partition_point(|it| it.end() <= self.max_start)..];
        if let Some(ttl) = self.settings.ttl {
            let alive = kept.iter().find(|it| it.earliest_append_time() > now.minus(ttl));
            self.max_start = self.max_start.max(alive.map_or(self.end, |it| it.base));
        }
        if let Some(cap) = self.settings.max_bytes {
            // A batch may go if those after it, with their markers, can fill the cap.
            let (mut bytes, mut next) = (FRAMING_BYTES, self.end);
            for stored in kept.iter().rev() {
                bytes += (next - stored.end()) * MARKER_BYTES;
                if bytes >= cap {
                    self.max_start = self.max_start.max(next);
                    break;
                }
                (bytes, next) = (bytes + stored.sent.size + FRAMING_BYTES, stored.base);
            }
        }
    }

    /// Checks and records a start offset that a reader was given.
    pub fn observe_start(&mut self, start: u64, transactions: &mut Transactions) {
        let log = self.log;
        assert!(start <= self.end, "3: {log} starts at {start}, past its end");
        // Expiry moves the start offset over any gap, to the next record.
        self.check_may_be_missing(self.max_start..start, transactions);
        self.max_start = self.max_start.max(start);
        // Expiry is not synced, so a recovery works it out again, by the clock and TTL of then.
        if std::mem::take(&mut self.was_recovered) && self.uncertain_expiry.is_some() {
            self.observed_start = self.trimmed_to;
        }
        assert!(
            start >= self.observed_start,
            "3: {log} started at {}, now {start}",
            self.observed_start
        );
        self.uncertain_expiry.take_if(|end| start > *end);
        self.observed_start = start;
    }

    /// Checks and records a high watermark that a reader was given.
    pub(super) fn observe_end(&mut self, end: u64) {
        let PartitionModel { log, observed_end, .. } = *self;
        assert!(end <= self.end, "3: {log} is committed to {end}, but written to {}", self.end);
        assert!(end >= observed_end, "2: {log} was committed to {observed_end}, and now to {end}");
        self.observed_end = end;
        if self.settings.sync && end > self.sync_from {
            self.require_durable(end);
        }
    }

    /// A write was acknowledged, so readers must see this far.
    pub fn acknowledge(&mut self, end: u64, is_durable: bool) {
        self.observed_end = self.observed_end.max(end);
        if is_durable {
            self.require_durable(end);
        }
    }
}
