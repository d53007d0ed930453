//! Reads every log again, slowly, so that damage is found while there may still be another copy.

use std::time::Duration;

use tidelog_config::ScrubSettings;
use tidelog_config::units::MIB;
use tidelog_protocol::{ErrorKind, Isolation, Offset, Result};

use super::Storage;
use crate::log::LogId;

/// Lets a broker that has just started see to its clients first.
const FIRST_DELAY: Duration = Duration::from_secs(60);
/// What a read counts for at least, since a seek costs as much.
const MIN_COST: u64 = 64 << 10;

#[derive(Default)]
pub struct Scrubber {
    /// When the next pass begins, once that is known.
    due: Option<Duration>,
    /// What is left of this pass, last first.
    logs: Vec<LogId>,
    /// What is left of the log at hand, once it has been begun.
    offsets: Option<std::ops::Range<Offset>>,
    /// What earlier seconds have read beyond their share.
    excess_bytes: u64,
    bytes: u64,
}

impl Storage {
    /// Does one second's share of the scrub.
    pub fn scrub(&self, &ScrubSettings { interval, rate, .. }: &ScrubSettings) -> Result<()> {
        let Some(interval) = interval else { return Ok(()) };
        let (mut scrubber, now) = (self.scrubber.lock(), self.store.env.clock.elapsed());
        if scrubber.logs.is_empty() {
            if now < *scrubber.due.get_or_insert(now + interval.min(FIRST_DELAY)) {
                return Ok(());
            }
            // A random start lets a broker that is often restarted get to every log.
            scrubber.logs = self.replicas.read().keys().copied().collect();
            let first = self.store.env.random.bits() as usize % scrubber.logs.len().max(1);
            scrubber.logs.rotate_left(first);
        }
        while scrubber.excess_bytes < rate
            && let Some(&log) = scrubber.logs.last()
        {
            let bytes = self.scrub_more(log, &mut scrubber.offsets, rate.min(MIB)).unwrap_or_else(
                |error| {
                    // Damage has been logged, and has taken the partition out of service.
                    if error.kind() != ErrorKind::Corrupt {
                        tracing::warn!(%error, "the scrub passes over a log");
                    }
                    scrubber.offsets = None;
                    0
                },
            );
            scrubber.bytes += bytes;
            scrubber.excess_bytes += bytes.max(MIN_COST.min(rate));
            if scrubber.offsets.is_none() {
                scrubber.logs.pop();
            }
        }
        scrubber.excess_bytes = scrubber.excess_bytes.saturating_sub(rate);
        if !scrubber.logs.is_empty() {
            return Ok(());
        }
        tracing::info!(bytes = std::mem::take(&mut scrubber.bytes), "scrubbed every log");
        scrubber.due = Some(now + interval);
        // Only a start reads the checkpoint, and then it would be too late to write it from memory.
        self.checkpoint_writer.lock().rewrite()
    }

    /// Reads on in one log, and tells how many bytes. It ends where the log did when it was begun.
    fn scrub_more(
        &self,
        log: LogId,
        offsets: &mut Option<std::ops::Range<Offset>>,
        max_bytes: u64,
    ) -> Result<u64> {
        let left = offsets.take();
        let Some(replica) = self.replicas.read().get(&log).cloned() else { return Ok(0) };
        let snapshot = replica.snapshot_for(Isolation::Uncommitted)?;
        let left = left.unwrap_or(Offset(0)..snapshot.view.end);
        let (next, bytes) =
            snapshot.read(|view| view.scrub(left.start.max(view.start), max_bytes))?;
        *offsets = Some(next..left.end).filter(|left| !left.is_empty() && bytes > 0);
        Ok(bytes)
    }
}
