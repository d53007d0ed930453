//! One pass over a reader's queue, in which each cursor's turn fetches batches and hands them to the reply.

use std::time::Duration;

use tidelog_protocol::{Compression, Error, ErrorKind, Offset, Position, Result};
use tokio::time::Instant;

use super::cursors::{AfterTurn, Cursors, PartitionCursor};
use super::reply::{PartitionRead, Reply};
use crate::access::{Access, TopicReader};
use crate::filter::Filter;
use crate::memory::ReplyBudget;
use crate::partitions::{FetchBudget, Fetched, ReadFrom};

/// A pass ends once it has fetched this much, however little of that the reply has taken.
const MAX_FETCHED_BYTES: u64 = 32 << 20;
/// A pass with a filter ends after this long. So a reader who has gone, or has lost its right, is
/// noticed however costly its filter is.
const MAX_FILTER_TIME: Duration = Duration::from_millis(100);
/// The most that a pass decodes on a tokio worker, where other connections wait for it.
const MAX_DECODED_ON_WORKER: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Thread {
    Worker,
    Blocking,
}

/// The next turn cannot be taken on a tokio worker.
#[derive(Debug)]
pub struct WouldBlock;

pub struct Pass<R> {
    pub reply: R,
    pub budget: ReplyBudget,
    filter: Filter,
    turns_left: usize,
    fetched_bytes: u64,
    is_over_quota: bool,
}

impl<R: Reply> Pass<R> {
    /// A pass over a queue that has `queued` cursors now.
    pub fn new(
        reply: R,
        budget: ReplyBudget,
        filter: Filter,
        queued: usize,
        is_over_quota: bool,
    ) -> Pass<R> {
        let turns_left = if R::TAKES_REPEATED_TURNS { usize::MAX } else { queued };
        Pass { reply, budget, filter, turns_left, fetched_bytes: 0, is_over_quota }
    }

    /// Takes turns until the pass is over. After [`WouldBlock`], another call goes on with the same turn.
    pub fn run<K: Ord + Clone + Send + 'static>(
        &mut self,
        access: &Access,
        cursors: &mut Cursors<K>,
        thread: Thread,
    ) -> Result<(), WouldBlock> {
        let filter_deadline = Instant::now() + MAX_FILTER_TIME;
        while self.turns_left > 0
            && let Some(cursor) = cursors.front()
            && let Some(max_bytes) = self.max_bytes(cursor)
        {
            if !R::LISTS_EVERY_PARTITION
                && cursor.forwarded.is_none()
                && cursor.topic.is_remote(cursor.partition)
            {
                break;
            }
            let from = cursor.from;
            let after = match self.take_turn(access, cursor, max_bytes, thread, filter_deadline) {
                Ok(after) => after.ok_or(WouldBlock)?,
                Err(error) => {
                    self.reply.fail(cursor, error);
                    AfterTurn::Removed
                }
            };
            // A cursor that got nothing for want of memory keeps its place, to be first once there is some.
            let got_nothing = matches!(after, AfterTurn::BackOfQueue) && cursor.from == from;
            if got_nothing && self.budget.shortfall() > 0 && !R::LISTS_EVERY_PARTITION {
                break;
            }
            cursors.end_turn(after);
            self.turns_left -= 1;
            if !self.filter.picks_all() && Instant::now() >= filter_deadline {
                break;
            }
        }
        Ok(())
    }

    fn max_bytes(&self, cursor: &PartitionCursor) -> Option<u64> {
        let is_exhausted = self.is_over_quota
            || self.budget.shortfall() > 0
            || self.fetched_bytes >= MAX_FETCHED_BYTES;
        match is_exhausted {
            true => R::LISTS_EVERY_PARTITION.then_some(0),
            false => self.reply.max_bytes(cursor),
        }
    }

    /// Returns `None`, and changes nothing, if the turn needs a thread that may block.
    fn take_turn(
        &mut self,
        access: &Access,
        cursor: &mut PartitionCursor,
        max_bytes: u64,
        thread: Thread,
        filter_deadline: Instant,
    ) -> Result<Option<AfterTurn>> {
        let forwarded = cursor.forwarded.take_if(|_| thread == Thread::Blocking);
        let (source, spent) = (access.read(&cursor.topic)?, self.budget.spent());
        let fetched = match thread {
            Thread::Worker if cursor.forwarded.is_some() => Ok(None),
            Thread::Blocking if let Some(fetched) = forwarded => {
                (*fetched).map(|it| Some(it.within(self.fetch_budget(max_bytes))))
            }
            Thread::Worker => Ok(self.fetch_from_memory(&source, cursor, max_bytes)),
            Thread::Blocking => self.fetch(&source, cursor, max_bytes).map(Some),
        };
        let fetch_cost = self.budget.spent() - spent;
        let Ok(Some(fetched)) = fetched else {
            self.budget.refund(fetch_cost);
            return fetched.map(|_| None);
        };
        self.fetched_bytes += fetched.bytes_before(fetched.next);

        let mut read = PartitionRead {
            cursor,
            next: fetched.next,
            fetched,
            missing_paths: None,
            source: &source,
            budget: &mut self.budget,
            filter: &self.filter,
            filter_deadline,
        };
        let sent = self.reply.add(&mut read);
        if self.reply.decodes() || read.next == read.fetched.from {
            // The reply does not hold the batches, so they are dropped with this turn.
            read.budget.refund(fetch_cost);
        }
        let sent = sent?;
        source.note_sent(sent.records, sent.bytes);
        if !self.filter.picks_all() {
            let examined = read.fetched.bytes_before(read.next);
            source.note_filtered_out(examined.saturating_sub(sent.bytes));
        }
        let (from, has_more) = (read.after(), read.has_more());
        (cursor.from, cursor.is_new) = (from, false);
        Ok(Some(if has_more { AfterTurn::BackOfQueue } else { AfterTurn::CaughtUp }))
    }

    /// Returns `None` unless the batches are in memory, and the reply can take them with little work.
    fn fetch_from_memory(
        &mut self,
        source: &TopicReader,
        cursor: &PartitionCursor,
        max_bytes: u64,
    ) -> Option<Fetched> {
        let budget = self.fetch_budget(max_bytes);
        let fetched = source.fetch_from_memory(cursor.partition, cursor.from, budget)?;
        let is_quick_to_decode = || {
            self.filter.picks_all()
                && self.fetched_bytes + fetched.bytes_before(fetched.next) <= MAX_DECODED_ON_WORKER
                && fetched.entries.iter().all(|it| it.head.batch.compression == Compression::None)
        };
        (!self.reply.decodes() || fetched.entries.is_empty() || is_quick_to_decode())
            .then_some(fetched)
    }

    fn fetch(
        &mut self,
        source: &TopicReader,
        cursor: &PartitionCursor,
        max_bytes: u64,
    ) -> Result<Fetched> {
        let outcome = source.fetch(cursor.partition, cursor.from, self.fetch_budget(max_bytes));
        if let Err(error) = &outcome
            && let Some(requested) = expired_offset(error)
            && self.reply.skips_expired(cursor, requested)
        {
            let from = ReadFrom { position: Position::Start, ..cursor.from };
            return source.fetch(cursor.partition, from, self.fetch_budget(max_bytes));
        }
        outcome
    }

    fn fetch_budget(&mut self, max_bytes: u64) -> FetchBudget<'_> {
        FetchBudget { max_bytes, may_use: Box::new(|bytes| self.budget.spend(bytes)) }
    }
}

/// The offset that a fetch has asked for, if it has failed because that is below the partition's start.
pub fn expired_offset(error: &Error) -> Option<Offset> {
    let ErrorKind::OffsetOutOfRange { requested, start, .. } = error.kind() else { return None };
    (requested < start).then_some(requested)
}
