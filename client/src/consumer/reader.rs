//! Reading a changing set of partitions: a [`Link`] brings replies, a [`Reply`] turns one into
//! records, and a cursor for each partition keeps the place.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tidelog_proto::v1;

use super::claim::Claim;
use super::cursor::{Bound, Cursor, Place, State, Tag, TopicRef};
use super::cursors::Cursors;
use super::event_times::EventTimes;
use super::link::Link;
use super::missing_paths::MissingPaths;
use super::options::ReadOptions;
use super::record::Record;
use super::reply::Reply;
use super::tombstones::TombstoneWatch;
use crate::backoff::Backoff;
use crate::{Client, Error, ErrorKind, Reset, Result, Retry};

/// A batch may grow to this size even if the broker's limit has been lowered since it was stored.
const MIN_UNPACK_LIMIT: u32 = 128 << 20;

pub(super) struct Reader {
    client: Client,
    pub options: ReadOptions,
    pub cursors: Cursors,
    link: Link,
    backoff: Backoff,
    /// The reply whose records are being yielded, and its cursor.
    current: Option<(usize, Reply)>,
    missing_paths: MissingPaths,
}

/// A failure, and the topic in which it happened, if it is one partition's.
pub(super) struct Failure(pub Error, pub Option<Arc<TopicRef>>);

impl Reader {
    pub fn new(client: Client, options: ReadOptions) -> Reader {
        let link = Link::open(&client, Vec::new(), &options, Duration::ZERO);
        let (cursors, backoff, missing_paths) = Default::default();
        Reader { client, options, cursors, link, backoff, current: None, missing_paths }
    }

    /// Begins to read a partition, and tells whether it was not being read yet.
    pub fn add(
        &mut self,
        topic: &Arc<TopicRef>,
        partition: u32,
        start: Option<(Place, TombstoneWatch)>,
        bound: Option<Bound>,
        event_times: EventTimes,
        claim: Option<Arc<Claim>>,
    ) -> bool {
        let Some(cursor) = self.cursors.add(topic, partition) else { return false };
        (cursor.bound, cursor.event_times, cursor.claim) = (bound, event_times, claim);
        cursor.tombstones = start.map(|(_, tombstones)| tombstones).unwrap_or_default();
        self.link.follow(cursor.seek(start.map(|(place, _)| place)));
        true
    }

    /// Stops reading under `claim`. Nothing more of its partition is yielded.
    pub fn remove(&mut self, claim: &Claim) {
        if let Some(index) = self.cursors.find(&claim.topic.name, claim.partition) {
            self.discard_reply(index);
            self.link.unfollow(self.cursors.remove(index).unfollow(State::Stopped));
        }
    }

    pub fn seek(&mut self, index: usize, place: Option<Place>) {
        self.discard_reply(index);
        self.link.follow(self.cursors[index].seek(place));
    }

    /// Goes to where `claim` stands, if the partition is still read under it.
    pub fn rewind(&mut self, claim: &Arc<Claim>) {
        let is_under = |index: &usize| {
            self.cursors[*index].claim.as_ref().is_some_and(|it| Arc::ptr_eq(it, claim))
        };
        if let Some(index) = self.cursors.find(&claim.topic.name, claim.partition).filter(is_under)
        {
            self.seek(index, claim.next());
        }
    }

    /// Stops a cursor that is live, for as long as `state` says.
    pub fn halt(&mut self, index: usize, state: State) {
        self.discard_reply(index);
        if self.cursors[index].state != State::Stopped {
            self.link.unfollow(self.cursors[index].unfollow(state));
        }
    }

    pub fn resume(&mut self, index: usize) {
        if self.cursors[index].state == State::Paused {
            self.link.follow(Some(self.cursors[index].follow()));
        }
    }

    /// Drops what has been prefetched, and reads on from each place under `filter`.
    pub fn set_filter(&mut self, filter: String) {
        self.current = None;
        let live = self.cursors.iter_mut().filter(|cursor| cursor.state == State::Following);
        self.link.filter(&filter, live.map(Cursor::follow).collect());
        (self.options.filter, self.missing_paths) = (filter, MissingPaths::default());
    }

    /// Tells the application of the filter's paths that no record has had, unless it has been told.
    pub fn report_missing_paths(&mut self) {
        self.missing_paths.take().into_iter().for_each(&mut self.options.on_missing_path);
    }

    /// Asks again for the partitions that were unavailable.
    pub fn retry_waiting(&mut self) {
        let waiting = self.cursors.iter_mut().filter(|cursor| cursor.state == State::Waiting);
        self.link.follow(waiting.map(Cursor::follow));
    }

    fn discard_reply(&mut self, index: usize) {
        self.current.take_if(|(current, _)| *current == index);
    }

    /// Whether every partition has stopped or reached its end.
    pub fn has_ended(&self) -> bool {
        self.cursors.iter().all(|cursor| cursor.state == State::Stopped)
    }

    /// The cursor of the reply that is being read, and where that ends, if it has any batches.
    pub fn reply_end(&self) -> Option<(usize, Place)> {
        let (index, reply) = self.current.as_ref().filter(|(_, reply)| reply.has_batches())?;
        Some((*index, reply.end()))
    }

    /// See [`Reply::next_at_hand`].
    #[inline(always)]
    pub fn record_at_hand(&mut self) -> Option<Record> {
        let (index, reply) = self.current.as_mut()?;
        let record = reply.next_at_hand()?;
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

    /// Leaves the current reply, which has been read to its end or to a batch that is bad.
    fn leave_reply(&mut self, outcome: Result<()>) -> Result<()> {
        let (index, reply) = self.current.take().expect("a reply is being read");
        if let Err(cause) = outcome {
            self.halt(index, State::Stopped);
            let cursor = &self.cursors[index];
            let (offset, partition) = (cursor.place().unwrap_or_default().offset, cursor.partition);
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
        if !self.missing_paths.is_empty() && self.cursors.iter().all(|it| it.unread() == Some(0)) {
            self.report_missing_paths();
        }
        Ok(())
    }

    /// Takes the link's next reply. The last must have been read to its end.
    pub fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(match ready!(self.link.poll_reply(cx)) {
            Ok(reply) => self.receive(reply),
            Err(error) => self.reconnect(error).map_err(|error| Failure(error, None)),
        })
    }

    fn receive(&mut self, mut reply: v1::FetchResponse) -> Result<(), Failure> {
        self.backoff = Backoff::default();
        let Some(index) = self.cursors.expecting(Tag(reply.tag)) else { return Ok(()) };
        let (cursor, options) = (&mut self.cursors[index], &mut self.options);
        if let Some(error) = reply.error.take() {
            let again = cursor.refused(
                error.into(),
                options.reset,
                options.reconnect_timeout,
                Instant::now(),
            );
            self.link.follow(again.map_err(|error| Failure(error, Some(cursor.topic.clone())))?);
            return Ok(());
        }
        if let Some(report) = reply.filter_report.take()
            && !options.unfiltered_topics.contains(&reply.topic)
        {
            self.missing_paths.note(report);
        }
        let tombstones = cursor.missed_tombstones(&reply);
        let (wanted, missed) = cursor.begin(&reply);
        missed.into_iter().for_each(&mut options.on_missed);
        let limit = u32::try_from(self.client.info().max_decompressed_bytes).unwrap_or(u32::MAX);
        self.current =
            Some((index, Reply::new(reply, cursor, wanted, limit.max(MIN_UNPACK_LIMIT))));
        match tombstones {
            Some(missed) if options.reset == Reset::Fail => {
                return Err(Failure(ErrorKind::TombstonesMissed.because(missed.to_string()), None));
            }
            missed => missed.into_iter().for_each(&mut options.on_missed),
        }
        Ok(())
    }

    fn reconnect(&mut self, error: Error) -> Result<()> {
        let is_live =
            |cursor: &&mut Cursor| matches!(cursor.state, State::Following | State::Waiting);
        let follow = self.cursors.iter_mut().filter(is_live).map(Cursor::follow).collect();
        let delay = self.backoff.next_delay();
        self.link = Link::open(&self.client, follow, &self.options, delay);
        let is_overdue = self.backoff.is_overdue(self.options.reconnect_timeout, Instant::now());
        if is_overdue || error.retry() != Retry::Safe { Err(error) } else { Ok(()) }
    }
}
