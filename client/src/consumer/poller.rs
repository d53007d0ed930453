//! What happens when a consumer is polled: it handles the group's events first, then yields the
//! records of the current reply, and then receives the next reply. State changes only during a
//! poll, which makes reading safe to cancel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use tidelog_proto::v1;
use tokio::task::coop::unconstrained;

use super::cursor::{Bound, State};
use super::event_times::EventTimes;
use super::group::{Group, GroupEvent, is_reported_elsewhere, outcome_of};
use super::options::Options;
use super::owned_partition::OwnedPartition;
use super::position::TopicRef;
use super::reader::{Failure, Reader};
use super::resolve::{self, ResolvedSource};
use super::subscription::check_filter;
use super::tombstones::TombstoneWatch;
use crate::{Client, Commits, ErrorKind, Record, Result, Timestamp, Topic, TopicPartition};

/// A record, or a change in the partitions that a group's member reads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A record.
    Record(Record),
    /// These partitions are read from now on, from the group's bookmarks.
    Assigned(Vec<TopicPartition>),
    /// These partitions yield no more records. The member keeps them, and can commit there, until
    /// it asks for the next event and the records that it still holds are done.
    Revoked(Vec<TopicPartition>),
    /// These partitions have been taken away, or their bookmarks moved, and it is too late to
    /// commit. Whatever was not committed is read again.
    Lost(Vec<TopicPartition>),
}

pub(super) struct Poller {
    pub client: Client,
    pub reader: Reader,
    pub group: Option<Group>,
    /// The revoked partitions that the application has been told of, and may still commit.
    pub revoked: Vec<Arc<OwnedPartition>>,
    /// `None` unless the consumer is a member of its group.
    membership: Option<Membership>,
    /// Whether the group must be checked before another record is yielded.
    must_check: bool,
    /// When the member's session expires, as of the last check of the group.
    valid_until: Option<Instant>,
    /// With [`Commits::BeforeYielding`], the current reply's cursor and the commit that its records
    /// wait for.
    pending_commit: Option<(usize, BoxFuture<'static, Result<()>>)>,
    /// Yields, at each refresh, the topics whose added partitions the consumer must find without a
    /// group.
    refreshes: BoxStream<'static, Vec<Topic>>,
    /// The event times to yield from those added partitions, by topic id.
    added_times: BTreeMap<String, EventTimes>,
}

struct Membership {
    group: String,
    /// By topic id.
    resolved: BTreeMap<String, ResolvedSource>,
    has_end: bool,
    expects_more: bool,
    is_over: bool,
    /// Completes when the other members have reached the ends of their partitions.
    others: Option<BoxFuture<'static, Result<()>>>,
}

impl Poller {
    pub async fn start(client: Client, options: Options) -> Result<Poller> {
        options.check()?;
        check_filter(&client, &options.reading.filter).await?;
        let joins = options.joins();
        let Options { sources, patterns, group: name, grouping, reading } = options;
        let (admin, mut resolved) = (client.admin(), Vec::new());
        for source in &sources {
            resolved
                .push(ResolvedSource::of(&admin, source, reading.isolation, name.is_some()).await?);
        }
        let growing = || resolved.iter().filter(|source| source.grows && !joins);
        let topics = growing().map(|source| source.topic.clone()).collect();
        let mut poller = Poller {
            refreshes: resolve::refreshes(admin, topics, reading.refresh_interval),
            added_times: growing()
                .map(|source| (source.topic.id.clone(), source.event_times))
                .collect(),
            reader: Reader::new(client.clone(), reading),
            client,
            group: None,
            revoked: Vec::new(),
            membership: None,
            must_check: false,
            valid_until: None,
            pending_commit: None,
        };
        let has_end = patterns.is_empty() && resolved.iter().all(|source| source.bounds.is_some());
        if let Some(name) = &name {
            let topics = sources.into_iter().map(|source| source.topic).collect();
            let subscription =
                joins.then(|| v1::JoinRequest { topics, patterns, ..Default::default() });
            poller.group =
                Some(Group::start(&poller.client, name.clone(), grouping, subscription).await?);
        }
        match name {
            Some(group) if joins => {
                let resolved =
                    resolved.into_iter().map(|source| (source.topic.id.clone(), source)).collect();
                let (expects_more, is_over, others) = (true, false, None);
                poller.membership =
                    Some(Membership { group, resolved, has_end, expects_more, is_over, others });
            }
            group => {
                for source in &resolved {
                    poller.read_whole(source, group.as_deref()).await?;
                }
            }
        }
        Ok(poller)
    }

    /// Starts reading all of a source's partitions, for a consumer that is not a member of a group.
    async fn read_whole(&mut self, source: &ResolvedSource, group: Option<&str>) -> Result<()> {
        let stable = self.group.as_ref().is_some_and(|it| it.commits() == Commits::InTransaction);
        let bookmarks = match group {
            Some(group) => {
                resolve::bookmarks(&self.client.admin(), group, &source.topic.name, stable).await?
            }
            None => Default::default(),
        };
        for &partition in &source.partitions {
            let bookmark = bookmarks.get(&partition).copied();
            let committed = bookmark.map(|(position, _)| position);
            let owned = self
                .group
                .as_ref()
                .map(|group| group.add_standalone(&source.topic, partition, committed));
            let (start, bound) = (bookmark.or(source.start(partition)), source.bound(partition));
            if !self.reader.add(&source.topic, partition, start, bound, source.event_times, owned) {
                return Err(ErrorKind::InvalidArgument.because(format!(
                    "partition {partition} of topic {:?} is subscribed to twice",
                    source.topic.name
                )));
            }
        }
        Ok(())
    }

    pub fn release_revoked(&mut self) {
        self.revoked.drain(..).for_each(|owned| owned.release());
    }

    pub fn expects_more(&self) -> bool {
        self.must_check || self.membership.as_ref().is_some_and(|it| it.expects_more)
    }

    /// Returns the next record of the open batch, unless an event comes first. Nearly every poll
    /// ends here.
    #[inline(always)]
    pub fn next_buffered(&mut self) -> Option<Record> {
        if self.may_have_expired() { None } else { self.next_buffered_unchecked() }
    }

    /// The same, without reading the clock to check whether the session has expired.
    #[inline(always)]
    pub fn next_buffered_unchecked(&mut self) -> Option<Record> {
        if self.pending_commit.is_some() || self.has_events() {
            return None;
        }
        self.reader.next_buffered()
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        self.group.as_ref().is_some_and(Group::polled) || self.must_check
    }

    #[inline(never)]
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Event>>> {
        loop {
            let should_check = self.has_events() || self.may_have_expired();
            let step = if should_check { self.check_group() } else { self.poll_read(cx) };
            match step {
                Poll::Ready(Ok(Step::Yield(event))) => return Poll::Ready(Some(Ok(event))),
                Poll::Ready(Ok(Step::End)) => return Poll::Ready(None),
                Poll::Ready(Ok(Step::Again)) => {}
                Poll::Ready(Err(error)) => return Poll::Ready(Some(Err(error))),
                Poll::Pending
                    if self.group.as_ref().is_some_and(|group| group.wake_on_change(cx)) => {}
                Poll::Pending => return Poll::Pending,
            }
        }
    }

    /// Whether the broker may have given the partitions to other members by now. Only the clock can
    /// tell, because the group's task may have been frozen or blocked along with the application.
    #[inline]
    fn may_have_expired(&self) -> bool {
        self.valid_until.is_some_and(|until| until <= Instant::now())
    }

    /// Handles one event of the group. This is pending while the session may have expired, and
    /// while a transaction is being committed.
    #[cold]
    fn check_group(&mut self) -> Poll<Result<Step>> {
        self.release_revoked();
        let status = self.group.as_ref().expect("only a group has events").check();
        (self.must_check, self.valid_until) = (
            status.event.is_some() || status.is_committing || status.is_outcome_unknown,
            status.valid_until,
        );
        if let Some(membership) = &mut self.membership {
            membership.expects_more = status.expects_more;
        }
        let names = |partitions: &[Arc<OwnedPartition>]| {
            partitions.iter().map(|owned| owned.name()).collect()
        };
        let event = match status.event {
            None if status.is_outcome_unknown => return Poll::Ready(Ok(Step::End)),
            None if status.is_committing || self.may_have_expired() => return Poll::Pending,
            None => return Poll::Ready(Ok(Step::Again)),
            Some(GroupEvent::Error(error)) => return Poll::Ready(Err(error)),
            Some(GroupEvent::Ended(error)) => {
                self.membership.iter_mut().for_each(|membership| membership.is_over = true);
                return Poll::Ready(Err(error));
            }
            Some(GroupEvent::Rewound(partitions)) => {
                partitions.iter().for_each(|owned| self.reader.rewind(owned));
                return Poll::Ready(Ok(Step::Again));
            }
            Some(GroupEvent::Assigned(partitions)) => {
                partitions.iter().for_each(|owned| self.start_reading(owned));
                Event::Assigned(names(&partitions))
            }
            Some(GroupEvent::Lost(partitions)) => {
                partitions.iter().for_each(|owned| self.stop_reading(owned));
                Event::Lost(names(&partitions))
            }
            Some(GroupEvent::Revoked(partitions)) => {
                partitions.iter().for_each(|owned| self.stop_reading(owned));
                self.revoked = partitions;
                Event::Revoked(names(&self.revoked))
            }
        };
        self.membership.iter_mut().for_each(|membership| membership.others = None);
        Poll::Ready(Ok(Step::Yield(event)))
    }

    fn start_reading(&mut self, owned: &Arc<OwnedPartition>) {
        let membership = self.membership.as_ref().expect("only a member is assigned partitions");
        let source = membership.resolved.get(&owned.topic.id);
        let committed_at = owned.assigned_with.get().map_or(Timestamp::MIN, |it| it.commit_time);
        let bookmark = owned.committed().map(|it| (it, TombstoneWatch::Resumed(committed_at)));
        let start = bookmark.or_else(|| source?.start(owned.partition));
        let bound = match source {
            Some(source) => source.bound(owned.partition),
            // The topic was created again after the end was fixed, so it holds nothing from before
            // that end.
            None => membership.has_end.then(Bound::default),
        };
        let times = EventTimes::default();
        self.reader.add(
            &owned.topic,
            owned.partition,
            start,
            bound,
            times,
            Some(Arc::clone(owned)),
        );
    }

    fn stop_reading(&mut self, owned: &OwnedPartition) {
        let index = self.reader.cursors.find(&owned.topic.name, owned.partition);
        self.pending_commit.take_if(|(gated, _)| Some(*gated) == index);
        self.reader.remove(owned);
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step>> {
        if self.pending_commit.is_some() {
            ready!(self.poll_pending_commit(cx))?;
        }
        match ready!(self.reader.poll_record(cx))? {
            Some(record) => Poll::Ready(Ok(Step::Yield(Event::Record(record)))),
            None => self.poll_between_replies(cx),
        }
    }

    fn poll_pending_commit(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let (index, commit) = self.pending_commit.as_mut().expect("there is a gate");
        let (index, outcome) = (*index, ready!(commit.poll_unpin(cx)));
        self.pending_commit = None;
        let Err(error) = outcome else { return Poll::Ready(Ok(())) };
        if self.reader.cursors[index].state == State::Following {
            self.reader.halt(index, State::Waiting);
        }
        Poll::Ready(if is_reported_elsewhere(error.kind()) { Ok(()) } else { Err(error) })
    }

    fn poll_between_replies(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step>> {
        if self.reader.has_ended() && self.poll_end(cx)?.is_ready() {
            return Poll::Ready(Ok(Step::End));
        }
        if let Poll::Ready(Some(topics)) = self.refreshes.poll_next_unpin(cx) {
            self.refresh(&topics);
            return Poll::Ready(Ok(Step::Again));
        }
        match ready!(self.reader.poll_reply(cx)) {
            Ok(()) => self.commit_before_yielding(),
            // Topics come and go under a pattern, and that is no error.
            Err(Failure(error, Some(topic)))
                if error.kind() == ErrorKind::TopicNotFound
                    && self
                        .membership
                        .as_ref()
                        .is_some_and(|it| !it.resolved.contains_key(&topic.id)) => {}
            Err(Failure(error, _)) => {
                // The reply that revealed this still has its records to yield.
                if error.kind() == ErrorKind::TombstonesMissed {
                    self.commit_before_yielding();
                }
                return Poll::Ready(Err(error));
            }
        }
        Poll::Ready(Ok(Step::Again))
    }

    /// With [`Commits::BeforeYielding`], holds back a new reply until its end is committed.
    fn commit_before_yielding(&mut self) {
        let group = self.group.as_ref().filter(|group| group.commits() == Commits::BeforeYielding);
        if let (Some(group), Some((index, end))) = (group, self.reader.reply_end()) {
            let owned = self.reader.cursors[index].owned.clone().expect("it is read for a group");
            let bookmark = owned.bookmark(end);
            let mut commit = group.commit_bookmarks(vec![(owned, bookmark)]).boxed();
            // The first poll queues this commit ahead of that of a close or a revocation, which
            // moves the bookmark back over records that were not yielded. After that it needs a
            // task, because a commit that is not polled would hold up all others.
            let commit = match unconstrained(&mut commit).now_or_never() {
                Some(outcome) => std::future::ready(outcome).boxed(),
                None => outcome_of(tokio::spawn(commit)).boxed(),
            };
            self.pending_commit = Some((index, commit));
        }
    }

    /// Decides whether the consumer has ended, given that all of its partitions have.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(membership) = self.membership.as_mut().filter(|it| !it.is_over) else {
            return Poll::Ready(Ok(()));
        };
        if !membership.has_end || membership.expects_more {
            return Poll::Pending;
        }
        // Members with explicit commits commit after the end, so two of them would wait for each
        // other.
        if self.group.as_ref().is_some_and(|group| group.commits().are_explicit()) {
            return Poll::Ready(Ok(()));
        }
        let others = membership.others.get_or_insert_with(|| {
            let mut bounds = BTreeMap::new();
            for source in membership.resolved.values() {
                let name = &source.topic.name;
                let theirs =
                    source.bounds.iter().flatten().filter(|(partition, _)| {
                        self.reader.cursors.find(name, **partition).is_none()
                    });
                bounds
                    .extend(theirs.map(|(partition, bound)| ((name.clone(), *partition), *bound)));
            }
            resolve::group_reaches(self.client.admin(), membership.group.clone(), bounds).boxed()
        });
        let outcome = ready!(others.poll_unpin(cx));
        membership.others = None;
        Poll::Ready(outcome)
    }

    /// Follows the partitions that have been added, and asks again for those that were unavailable.
    fn refresh(&mut self, topics: &[Topic]) {
        self.reader.retry_waiting();
        for topic in topics {
            let shared = TopicRef::of(topic);
            let times = self.added_times.get(&topic.id).copied().unwrap_or_default();
            for partition in 0..topic.partitions {
                if self.reader.cursors.find(&topic.name, partition).is_none() {
                    let owned = self
                        .group
                        .as_ref()
                        .map(|group| group.add_standalone(&shared, partition, None));
                    self.reader.add(&shared, partition, None, None, times, owned);
                }
            }
        }
    }
}

enum Step {
    Yield(Event),
    Again,
    End,
}
