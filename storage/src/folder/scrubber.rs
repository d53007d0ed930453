//! Reads every log again, slowly, so that damage is found while there may still be another copy.

use std::time::Duration;

use tidelog_config::ScrubSettings;
use tidelog_config::units::MIB;
use tidelog_protocol::{ErrorKind, Isolation, Offset, Result};

use super::Storage;
use crate::log::LogId;

/// Lets a broker that has just started see to its clients first.
const FIRST_DELAY: Duration = Duration::from_secs(60);
/// The least that a read counts for, since a seek costs as much as this many bytes.
const MIN_COST: u64 = 64 << 10;

#[derive(Default)]
pub struct Scrubber {
    /// When the next pass begins. It is `None` until the first call.
    due: Option<Duration>,
    /// The logs that this pass has yet to finish. The last is the one in progress.
    logs: Vec<LogId>,
    /// The offsets that are left of the log in progress, once it has been begun.
    offsets: Option<std::ops::Range<Offset>>,
    /// The bytes that earlier seconds have read beyond their share.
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
            let scrubbed = self.scrub_more(log, &mut scrubber.offsets, rate.min(MIB));
            let bytes = scrubbed.unwrap_or_else(|error| {
                // Damage has been logged, and has taken the partition out of service.
                if error.kind() != ErrorKind::Corrupt {
                    tracing::warn!(%error, "the scrub passes over a log");
                }
                0
            });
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
        // Only a start reads the checkpoint, and damage found then could not be mended from memory.
        // So each pass writes it afresh.
        self.checkpoint_writer.lock().rewrite()
    }

    /// Reads the next part of one log, and returns how many bytes that was. The scrub of a log
    /// stops at the end that the log had when it began. `offsets` is set to what is left to read,
    /// which is `None` at that end and after an error.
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
