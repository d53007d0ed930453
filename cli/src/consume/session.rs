//! The loop that reads, prints and commits.
//!
//! It fills the output with the records that are at hand and then drains it, so a busy topic is
//! written in large pieces and nothing lingers on a quiet one. No step waits long for the reader,
//! so signals and commits are seen to even while a pipe is stalled.

use std::future::poll_fn;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use tidelog_client::{Consumer, Error, ErrorKind, Record};
use tokio::time::MissedTickBehavior;

use super::commit::{Backlog, Committer};
use super::format::Format;
use super::output::Output;
use super::signals;
use crate::exit;
use crate::report::human;

/// How often to commit, and to look whether the reader is still there.
const TICK: Duration = Duration::from_secs(1);
/// A record in the output keeps its batch in memory, however little of it is printed. Filling
/// pauses at this many bytes of values.
const MAX_HELD_BYTES: usize = 1 << 20;

const CANNOT_WRITE: &str = "cannot write to standard output";

pub struct Session {
    consumer: Consumer,
    format: Format,
    output: Output<Record>,
    committer: Option<Committer>,
    /// How many more records to read. It drops to 0 when there are no more.
    wanted: u64,
    /// Why reading ended early.
    failure: Option<Error>,
    failed_partitions: u64,
}

impl Session {
    pub fn new(
        consumer: Consumer,
        format: Format,
        committer: Option<Committer>,
        count: Option<u64>,
    ) -> Result<Session> {
        let (output, wanted) = (Output::stdout().context(CANNOT_WRITE)?, count.unwrap_or(u64::MAX));
        Ok(Session {
            consumer,
            format,
            output,
            committer,
            wanted,
            failure: None,
            failed_partitions: 0,
        })
    }

    /// However printing ends, what was printed is committed.
    pub async fn run(mut self) -> Result<()> {
        let printed = self.print().await;
        let backlog = self.backlog();
        if let Some(committer) = self.committer {
            let committed = committer.finish(&mut self.consumer, backlog).await;
            if let (Err(_), Some(failure)) = (&committed, &self.failure) {
                exit::note(format_args!("error: {failure}"));
            }
            committed?;
        }
        self.failure.map_or(Ok(()), Err)?;
        let failed = self.failed_partitions;
        ensure!(failed == 0, "{} could not be read", human::count(failed, "partition"));
        printed
    }

    async fn print(&mut self) -> Result<()> {
        let mut stop = signals::stop_requested().context("cannot listen for signals")?;
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.wanted > 0 || !self.output.is_empty() {
            tokio::select! {
                biased;
                _ = &mut stop => return self.drain(),
                _ = ticks.tick() => self.tick().await?,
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
                    self.wanted -= 1;
                    held_bytes += record.value().map_or(0, <[u8]>::len);
                    self.output.push(|bytes| {
                        self.format.render(&record, bytes);
                        record
                    });
                }
                Poll::Ready(Some(Err(error))) => self.fail(error),
                Poll::Ready(None) => self.wanted = 0,
                Poll::Pending if self.output.is_empty() => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        Poll::Ready(())
    }

    /// Trouble in one partition is told at once, and does not keep the others from being read.
    fn fail(&mut self, error: Error) {
        use ErrorKind::*;
        if let OffsetOutOfRange { .. } | Corrupt | InvalidBatch = error.kind() {
            exit::note(format_args!("error: {error}"));
            self.failed_partitions += 1;
        } else {
            (self.failure, self.wanted) = (Some(error), 0);
        }
    }

    fn drain(&mut self) -> Result<()> {
        let outcome = match &mut self.committer {
            Some(committer) => self.output.drain(|record| committer.printed(record)),
            None => self.output.drain(drop),
        };
        outcome.context(CANNOT_WRITE)
    }

    async fn tick(&mut self) -> Result<()> {
        self.output.check_reader().context(CANNOT_WRITE)?;
        let backlog = self.backlog();
        match &mut self.committer {
            Some(committer) => committer.commit(&mut self.consumer, backlog).await,
            None => Ok(()),
        }
    }

    fn backlog(&self) -> Backlog {
        if self.output.is_empty() { Backlog::None } else { Backlog::Some }
    }
}
