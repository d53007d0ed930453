//! The loop that reads and prints.
//!
//! The loop fills the output with the records that have arrived and then drains it, so a busy topic
//! is written in large pieces and a quiet one without delay. No step waits long for the reader of
//! the output, so signals are handled even while a pipe is stalled.

use std::future::poll_fn;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use tidelog_client::{Admin, Consumer, Error, ErrorKind, Record};
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;

use super::format::Format;
use super::output::Output;
use super::partition_counts::PartitionCounts;
use crate::exit;
use crate::report::human;

/// How often to look whether the reader is still there.
const TICK: Duration = Duration::from_secs(1);
/// A record in the output keeps its batch in memory, however little of it is printed. Filling
/// pauses at this many bytes of values.
const MAX_HELD_BYTES: usize = 1 << 20;

/// How often to say that the broker is away.
pub const OUTAGE_NOTICE: Duration = Duration::from_secs(10);
/// How long a command with an end waits for an unreachable broker. One that follows waits for ever.
const MAX_OUTAGE: Duration = Duration::from_secs(120);

const CANNOT_WRITE: &str = "cannot write to standard output";

pub struct Session {
    consumer: Consumer,
    format: Format,
    output: Output<Record>,
    partition_counts: PartitionCounts,
    /// A record that cannot be printed until its topic's partitions have been counted.
    uncounted: Option<Record>,
    has_end: bool,
    /// When the current outage was first and last reported.
    outage: Option<(Instant, Instant)>,
    /// How many more records to read. It drops to 0 when there are no more.
    wanted: u64,
    /// Why reading ended early.
    failure: Option<Error>,
    failed_partitions: u64,
}

impl Session {
    pub fn new(
        consumer: Consumer,
        admin: Admin,
        format: Format,
        count: Option<u64>,
        has_end: bool,
    ) -> Result<Session> {
        let (output, wanted) = (Output::stdout().context(CANNOT_WRITE)?, count.unwrap_or(u64::MAX));
        Ok(Session {
            consumer,
            format,
            output,
            partition_counts: PartitionCounts::new(admin),
            uncounted: None,
            has_end,
            outage: None,
            wanted,
            failure: None,
            failed_partitions: 0,
        })
    }

    /// Prints records, and then commits what was printed, however the printing ended.
    pub async fn run(mut self, stop: oneshot::Receiver<()>) -> Result<()> {
        let printed = self.print(stop).await;
        let closed = self.consumer.close().await;
        match (closed, &self.failure) {
            (Err(error), None) => {
                return Err(error).context("cannot commit, so the group may see records again");
            }
            (Err(error), Some(_)) => exit::note(format_args!("error: cannot commit: {error}")),
            (Ok(()), _) => {}
        }
        self.failure.map_or(Ok(()), Err)?;
        let failed = self.failed_partitions;
        ensure!(failed == 0, "{} could not be read", human::count(failed, "partition"));
        printed
    }

    async fn print(&mut self, mut stop: oneshot::Receiver<()>) -> Result<()> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.wanted > 0 || !self.output.is_empty() {
            if let Some(record) = self.uncounted.take() {
                let outcome = tokio::select! {
                    biased;
                    _ = &mut stop => return self.drain(),
                    outcome = self.partition_counts.look_up(record.topic()) => outcome,
                };
                match outcome {
                    Ok(()) => self.push(record),
                    Err(error) => {
                        self.fail(error);
                        self.uncounted = Some(record).filter(|_| self.wanted > 0);
                    }
                }
                continue;
            }
            tokio::select! {
                biased;
                _ = &mut stop => return self.drain(),
                _ = ticks.tick() => self.output.check_reader().context(CANNOT_WRITE)?,
                () = poll_fn(|cx| self.poll_fill(cx)) => self.drain()?,
            }
        }
        Ok(())
    }

    /// Ready when there is something to write, or nothing more to read.
    fn poll_fill(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        if !self.output.is_empty() {
            return Poll::Ready(());
        }
        let mut held_bytes = 0;
        while self.wanted > 0 && !self.output.is_full() && held_bytes < MAX_HELD_BYTES {
            match self.consumer.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(record))) => {
                    if self.format.json && self.partition_counts.must_look_up(&record) {
                        self.uncounted = Some(record);
                        break;
                    }
                    held_bytes += record.value().map_or(0, <[u8]>::len);
                    self.push(record);
                }
                Poll::Ready(Some(Err(error))) => self.fail(error),
                Poll::Ready(None) => self.wanted = 0,
                Poll::Pending if self.output.is_empty() => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        Poll::Ready(())
    }

    #[inline]
    fn push(&mut self, record: Record) {
        self.wanted -= 1;
        self.output.push(|bytes| {
            self.format.render(&record, self.partition_counts.of(&record), bytes);
            record
        });
    }

    /// Handles an error. One that concerns a single partition is printed at once, and reading goes
    /// on in the other partitions.
    fn fail(&mut self, error: Error) {
        use ErrorKind::*;
        if let OffsetOutOfRange { .. } | Corrupt | InvalidBatch = error.kind() {
            exit::note(format_args!("error: {error}"));
            self.failed_partitions += 1;
        } else if error.kind() == Unavailable && !self.has_waited_enough() {
            exit::note(format_args!("warning: still trying: {error}"));
        } else {
            (self.failure, self.wanted) = (Some(error), 0);
        }
    }

    fn has_waited_enough(&mut self) -> bool {
        let now = Instant::now();
        let ongoing = self.outage.filter(|(_, last)| now - *last < 2 * OUTAGE_NOTICE);
        let first = ongoing.map_or(now, |(first, _)| first);
        self.outage = Some((first, now));
        self.has_end && now - first + OUTAGE_NOTICE >= MAX_OUTAGE
    }

    fn drain(&mut self) -> Result<()> {
        self.output.drain(|record| record.done()).context(CANNOT_WRITE)
    }
}
