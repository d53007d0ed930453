//! What happens when a consumer is polled: it handles the group's events first, then yields the
//! records of the current reply, and then receives the next reply. State changes only during a
//! poll, which makes reading safe to cancel.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::{FutureExt, StreamExt};
use tidelog_proto::v1;
use tokio::task::coop::unconstrained;

use super::cursor::State;
use super::group::{Group, GroupEvent, is_reported_elsewhere, outcome_of};
use super::options::Options;
use super::owned_partition::OwnedPartition;
use super::reader::Reader;
use super::resolve::{self, ResolvedSource};
use super::subscription::check_filter;
use super::{Consumer, Event, Membership};
use crate::{Bookmark, Client, Commits, ErrorKind, Record, Result};

impl Consumer {
    pub(super) async fn start(client: Client, options: Options) -> Result<Consumer> {
        options.check()?;
        check_filter(&client, &options.reading.filter).await?;
        let joins = options.joins();
        let Options { sources, patterns, group: name, grouping, reading } = options;
        let (admin, mut resolved) = (client.admin(), Vec::new());
        for source in &sources {
            let source = ResolvedSource::of(&admin, source, reading.isolation, name.is_some());
            resolved.push(Arc::new(source.await?));
        }
        let growing = resolved.iter().filter(|source| source.grows && !joins).cloned().collect();
        let mut consumer = Consumer {
            refreshes: resolve::refreshes(admin.clone(), growing, reading.refresh_interval),
            reader: Reader::new(client.clone(), reading),
            group: None,
            revoked: Vec::new(),
            membership: None,
            must_check: false,
            valid_until: None,
            pending_commit: None,
        };
        for source in &sources {
            consumer.reader.subscriptions.router.prepare(&source.topic).await;
        }
        let has_end = patterns.is_empty() && resolved.iter().all(|source| source.bounds.is_some());
        let stable = grouping.commits == Commits::InTransaction;
        if let Some(name) = &name {
            let topics = sources.into_iter().map(|source| source.topic).collect();
            let join = joins.then(|| v1::JoinRequest { topics, patterns, ..Default::default() });
            consumer.group = Some(Group::start(&client, name.clone(), grouping, join).await?);
        }
        if let Some(group) = name.clone().filter(|_| joins) {
            let resolved = resolved.into_iter().map(|it| (it.topic.id.clone(), it)).collect();
            let (expects_more, is_over, others) = (true, false, None);
            consumer.membership =
                Some(Membership { group, resolved, has_end, expects_more, is_over, others });
            return Ok(consumer);
        }
        for source in &resolved {
            let topic = &*source.topic.name;
            let mut bookmarks = HashMap::new();
            if let Some(group) = &name {
                let found = admin.read_bookmarks(group, &[topic], stable).await?;
                bookmarks.extend(found.into_iter().map(|it| (it.partition, it)));
            }
            for &partition in &source.partitions {
                if !consumer.read_unassigned(source, partition, bookmarks.remove(&partition)) {
                    return Err(ErrorKind::InvalidArgument.because(format!(
                        "partition {partition} of topic {topic:?} is subscribed to twice"
                    )));
                }
            }
        }
        Ok(consumer)
    }

    /// Starts reading a partition, for a consumer that is not a member of a group. Returns false if
    /// the partition is already being read.
    fn read_unassigned(
        &mut self,
        source: &ResolvedSource,
        partition: u32,
        bookmark: Option<Bookmark>,
    ) -> bool {
        if self.reader.cursors.find(&source.topic.name, partition).is_some() {
            return false;
        }
        let own = |group: &Group| group.add_standalone(&source.topic, partition, bookmark);
        self.reader.add(source, partition, self.group.as_ref().map(own));
        true
    }

    /// Gives up the revoked partitions. Every check of the group does so first.
    pub(crate) fn release_revoked(&mut self) {
        self.revoked.drain(..).for_each(|owned| owned.release());
    }

    /// Whether partitions are on their way to this member.
    pub(crate) fn expects_more(&self) -> bool {
        self.must_check || self.membership.as_ref().is_some_and(|it| it.expects_more)
    }

    /// Returns the next record of the open batch, unless an event comes first. Nearly every poll
    /// ends here.
    #[inline(always)]
    pub(super) fn next_buffered(&mut self) -> Option<Record> {
        if self.may_have_expired() { None } else { self.next_buffered_unchecked() }
    }

    /// Like `next_buffered`, but does not read the clock to check whether the session has expired.
    /// That is safe for a table, which has no group, and for a stream job, whose results count only
    /// if the broker accepts its commit.
    #[inline(always)]
    pub(crate) fn next_buffered_unchecked(&mut self) -> Option<Record> {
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
    pub(super) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Event>>> {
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
        // The consumer has not looked a topic up if the topic matched a pattern, or was deleted and
        // created again. Such a topic is read from its start. If the consumer has an end, the topic
        // is newer than that end, and so has nothing to read.
        let unresolved = ResolvedSource {
            topic: Arc::clone(&owned.topic),
            bounds: membership.has_end.then(HashMap::new),
            may_vanish: true,
            ..ResolvedSource::default()
        };
        let source = membership.resolved.get(&owned.topic.id).map_or(&unresolved, |it| &**it);
        self.reader.add(source, owned.partition, Some(Arc::clone(owned)));
    }

    fn stop_reading(&mut self, owned: &OwnedPartition) {
        let index = self.reader.cursors.find(&owned.topic.name, owned.partition);
        self.pending_commit.take_if(|(waiting, _)| Some(*waiting) == index);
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
        let (index, commit) = self.pending_commit.as_mut().expect("a commit is pending");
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
        if let Poll::Ready(Some(sources)) = self.refreshes.poll_next_unpin(cx) {
            self.reader.retry_waiting();
            for (source, partitions) in sources {
                for partition in 0..partitions {
                    self.read_unassigned(&source, partition, None);
                }
            }
            return Poll::Ready(Ok(Step::Again));
        }
        let outcome = ready!(self.reader.poll_reply(cx));
        // A reply that reveals missed tombstones still has its records to yield.
        if outcome.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::TombstonesMissed) {
            self.commit_before_yielding();
        }
        Poll::Ready(outcome.map(|()| Step::Again))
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
                for (&partition, &bound) in source.bounds.iter().flatten() {
                    if self.reader.cursors.find(name, partition).is_none() {
                        bounds.insert((name.clone(), partition), bound);
                    }
                }
            }
            let admin = self.reader.client.admin();
            resolve::group_reaches(admin, membership.group.clone(), bounds).boxed()
        });
        let outcome = ready!(others.poll_unpin(cx));
        membership.others = None;
        Poll::Ready(outcome)
    }
}

enum Step {
    Yield(Event),
    Again,
    End,
}
