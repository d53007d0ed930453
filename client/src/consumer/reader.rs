//! Reads a changing set of partitions. The [`Subscriptions`] receive replies, a [`Reply`] turns one
//! of them into records, and a [`Cursor`] for each partition keeps the position.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tidelog_proto::v1;
use tokio::time::{Sleep, sleep};

use super::cursor::{Cursor, State, Tag};
use super::cursors::Cursors;
use super::options::ReadOptions;
use super::owned_partition::OwnedPartition;
use super::position::FetchPosition;
use super::record::Record;
use super::reply::Reply;
use super::resolve::ResolvedSource;
use super::subscriptions::{PartitionName, Received, Subscriptions};
use super::tombstones::TombstoneWatch;
use crate::backoff::Backoff;
use crate::{Client, Error, ErrorKind, Reset, Result, Retry};

/// A batch may grow to this size even if the broker's limit has been lowered since it was stored.
const MIN_UNPACK_LIMIT: u32 = 128 << 20;

pub(super) struct Reader {
    pub client: Client,
    pub options: ReadOptions,
    pub cursors: Cursors,
    pub subscriptions: Subscriptions,
    backoff: Backoff,
    /// In a cluster, when to ask again for the partitions that were unavailable. An election takes
    /// far less than the refresh interval.
    retry: Option<Pin<Box<Sleep>>>,
    /// The reply whose records are being yielded, and its cursor.
    current: Option<(usize, Reply)>,
    /// The filter's paths that every reply has listed as missing, less those already reported. This
    /// is `None` until the filter has been applied to a record.
    missing_paths: Option<Vec<String>>,
}

impl Reader {
    pub fn new(client: Client, options: ReadOptions) -> Reader {
        let subscriptions = Subscriptions::new(&client, &options);
        let (cursors, backoff, retry, current, missing_paths) = Default::default();
        Reader { client, options, cursors, subscriptions, backoff, retry, current, missing_paths }
    }

    /// Starts reading a partition at its group's bookmark, or else where `source` says. Does
    /// nothing if the partition is already being read.
    pub fn add(
        &mut self,
        source: &ResolvedSource,
        partition: u32,
        owned: Option<Arc<OwnedPartition>>,
    ) {
        let Some(cursor) = self.cursors.add(&source.topic, partition) else { return };
        let bookmark = owned.as_ref().and_then(|owned| owned.assigned_with.as_ref());
        let (start, tombstones) = match (bookmark, source.starts.get(&partition)) {
            (Some(it), _) => (Some(it.into()), TombstoneWatch::Resumed(it.commit_time)),
            (None, Some(&start)) => (Some(start), source.tombstones),
            (None, None) => (None, TombstoneWatch::Fresh),
        };
        cursor.owned = owned;
        cursor.bound = source.bound(partition);
        cursor.tombstones = tombstones;
        cursor.event_times = source.event_times;
        cursor.may_vanish = source.may_vanish;
        self.subscriptions.follow(cursor.seek(start), &self.options);
    }

    /// Stops reading a partition. No more of its records are yielded.
    pub fn remove(&mut self, owned: &OwnedPartition) {
        if let Some(index) = self.cursors.find(&owned.topic.name, owned.partition) {
            self.discard_reply(index);
            self.subscriptions.unfollow(self.cursors.remove(index).unfollow(State::Stopped));
        }
    }

    pub fn seek(&mut self, index: usize, position: Option<FetchPosition>) {
        self.discard_reply(index);
        self.subscriptions.follow(self.cursors[index].seek(position), &self.options);
    }

    /// Seeks to the next offset of `owned`, unless the partition has been lost or reassigned since.
    pub fn rewind(&mut self, owned: &Arc<OwnedPartition>) {
        let is_same = |index: &usize| {
            self.cursors[*index].owned.as_ref().is_some_and(|it| Arc::ptr_eq(it, owned))
        };
        if let Some(index) = self.cursors.find(&owned.topic.name, owned.partition).filter(is_same) {
            self.seek(index, owned.next());
        }
    }

    /// Puts a cursor into `state` and stops its replies, unless it has already stopped.
    pub fn halt(&mut self, index: usize, state: State) {
        self.discard_reply(index);
        if self.cursors[index].state != State::Stopped {
            self.subscriptions.unfollow(self.cursors[index].unfollow(state));
        }
    }

    pub fn resume(&mut self, index: usize) {
        if self.cursors[index].state == State::Paused {
            self.subscriptions.follow(Some(self.cursors[index].follow()), &self.options);
        }
    }

    /// Drops what has been prefetched, and reads on from each position under `filter`.
    pub fn set_filter(&mut self, filter: String) {
        self.current = None;
        let live = self.cursors.iter_mut().filter(|cursor| cursor.state == State::Following);
        self.subscriptions.filter(&filter, &Vec::from_iter(live.map(Cursor::follow)));
        (self.options.filter, self.missing_paths) = (filter, None);
    }

    /// Reports the filter's paths that no record has had. Each path is reported once.
    pub fn report_missing_paths(&mut self) {
        let paths = self.missing_paths.iter_mut().flat_map(std::mem::take);
        paths.for_each(&mut self.options.on_missing_path);
    }

    /// Asks again for the partitions that were unavailable.
    pub fn retry_waiting(&mut self) {
        let waiting = self.cursors.iter_mut().filter(|cursor| cursor.state == State::Waiting);
        self.subscriptions.follow(waiting.map(Cursor::follow), &self.options);
    }

    fn discard_reply(&mut self, index: usize) {
        self.current.take_if(|(current, _)| *current == index);
    }

    /// Whether every partition has stopped or reached its end.
    pub fn has_ended(&self) -> bool {
        self.cursors.iter().all(|cursor| cursor.state == State::Stopped)
    }

    /// Returns the current reply's cursor and end position, if the reply has any batches.
    pub fn reply_end(&self) -> Option<(usize, FetchPosition)> {
        let (index, reply) = self.current.as_ref().filter(|(_, reply)| reply.has_batches())?;
        Some((*index, reply.end()))
    }

    /// See [`Reply::next_buffered`].
    #[inline(always)]
    pub fn next_buffered(&mut self) -> Option<Record> {
        let (index, reply) = self.current.as_mut()?;
        let record = reply.next_buffered()?;
        self.cursors[*index].yielded(&record);
        Some(record)
    }

    /// The next record of the current reply, or `None` if there is no more.
    pub fn poll_record(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Record>>> {
        let Some((index, reply)) = &mut self.current else { return Poll::Ready(Ok(None)) };
        Poll::Ready(match ready!(reply.poll_next(cx)) {
            Ok(Some(record)) => {
                self.cursors[*index].yielded(&record);
                Ok(Some(record))
            }
            end => self.leave_reply(end.map(drop)).map(|()| None),
        })
    }

    /// Finishes the current reply, which has been read to its end or up to a damaged batch.
    fn leave_reply(&mut self, outcome: Result<()>) -> Result<()> {
        let (index, reply) = self.current.take().expect("a reply is being read");
        if let Err(cause) = outcome {
            self.halt(index, State::Stopped);
            let cursor = &self.cursors[index];
            let (offset, partition) =
                (cursor.position().unwrap_or_default().offset, cursor.partition);
            return Err(cause.kind().because(format!(
                "cannot read offset {offset} in partition {partition} of topic {:?}: {cause}",
                cursor.topic.name
            )));
        }
        self.cursors[index].move_to(Some(reply.end()));
        if self.cursors[index].is_at_bound() {
            self.halt(index, State::Stopped);
        }
        // A path may be rare, so it is not reported while there are records left to judge.
        let has_missing = self.missing_paths.as_ref().is_some_and(|paths| !paths.is_empty());
        if has_missing && self.cursors.iter().all(|it| it.unread() == Some(0)) {
            self.report_missing_paths();
        }
        Ok(())
    }

    /// Receives the next reply. The previous one must have been read to its end.
    pub fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if self.retry.take_if(|it| it.as_mut().poll(cx).is_ready()).is_some() {
            self.retry_waiting();
        }
        Poll::Ready(match ready!(self.subscriptions.poll_next(cx)) {
            Received::Reply(reply) => self.receive(reply),
            Received::Broke(error, partitions) => self.reconnect(error, &partitions),
            Received::Moved(partitions) => {
                self.follow_again(&partitions, Duration::ZERO);
                Ok(())
            }
        })
    }

    fn receive(&mut self, mut reply: v1::FetchResponse) -> Result<()> {
        self.backoff = Backoff::default();
        let Some(index) = self.cursors.expecting(Tag(reply.tag)) else { return Ok(()) };
        let (cursor, options) = (&mut self.cursors[index], &mut self.options);
        if let Some(error) = reply.error.take() {
            let (reset, max_wait) = (options.reset, options.reconnect_timeout);
            let error = Error::from(error);
            self.client.report_refusal(&error);
            if self.client.is_clustered() && error.retry() == Retry::Safe {
                self.retry.get_or_insert_with(|| Box::pin(sleep(self.client.max_backoff())));
            }
            let again = cursor.refused(error, reset, max_wait, Instant::now())?;
            self.subscriptions.follow(again, options);
            return Ok(());
        }
        if let Some(report) = reply.filter_report.take()
            && !options.unfiltered_topics.contains(&reply.topic)
        {
            let paths = self.missing_paths.get_or_insert_with(|| report.missing_paths.clone());
            paths.retain(|path| report.missing_paths.contains(path));
        }
        let tombstones = cursor.missed_tombstones(&reply);
        let (wanted, missed) = cursor.begin(&reply);
        missed.into_iter().for_each(&mut options.on_missed);
        let limit = u32::try_from(self.client.info().max_decompressed_bytes).unwrap_or(u32::MAX);
        self.current =
            Some((index, Reply::new(reply, cursor, wanted, limit.max(MIN_UNPACK_LIMIT))));
        match tombstones {
            Some(missed) if options.reset == Reset::Fail => {
                return Err(ErrorKind::TombstonesMissed.because(missed.to_string()));
            }
            missed => missed.into_iter().for_each(&mut options.on_missed),
        }
        Ok(())
    }

    /// Follows those of `partitions` that are still read, each on the route that it has now. The
    /// partitions that were unavailable are asked for again too.
    fn follow_again(&mut self, partitions: &HashSet<PartitionName>, delay: Duration) {
        let is_meant = |cursor: &&mut Cursor| match cursor.state {
            State::Following => partitions.contains(&(cursor.topic.name.clone(), cursor.partition)),
            State::Waiting => true,
            State::Paused | State::Stopped => false,
        };
        let cursors = self.cursors.iter_mut().filter(is_meant).map(Cursor::follow);
        self.subscriptions.follow_after(delay, cursors, &self.options);
    }

    fn reconnect(&mut self, error: Error, partitions: &HashSet<PartitionName>) -> Result<()> {
        let delay = self.backoff.next_delay_up_to(self.client.max_backoff());
        self.follow_again(partitions, delay);
        let is_overdue = self.backoff.is_overdue(self.options.reconnect_timeout, Instant::now());
        if is_overdue || error.retry() != Retry::Safe { Err(error) } else { Ok(()) }
    }
}
