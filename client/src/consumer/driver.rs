//! What happens when a consumer is polled: the group's news first, then records, then the next
//! reply. Everything changes only during a poll, which is what makes reading safe to cancel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use tidelog_proto::v1;
use tokio::task::coop::unconstrained;

use super::claim::Claim;
use super::cursor::{Bound, State, TopicRef};
use super::event_times::EventTimes;
use super::group::{Group, News, is_told_otherwise, outcome_of};
use super::link::check_filter;
use super::options::Options;
use super::plan::{self, Plan};
use super::reader::{Failure, Reader};
use super::tombstones::TombstoneWatch;
use crate::{Client, Commits, ErrorKind, Event, Record, Result, Timestamp, Topic};

pub(super) struct Driver {
    pub client: Client,
    pub reader: Reader,
    pub group: Option<Group>,
    /// Revoked claims that the application has been told of, and may still commit under.
    pub revoked: Vec<Arc<Claim>>,
    /// `None` unless it has joined its group.
    membership: Option<Membership>,
    /// Whether to look at the group before yielding anything more.
    must_look: bool,
    /// The end of a member's session, as of the last look.
    valid_until: Option<Instant>,
    /// The commit that the current reply's records wait for, and their cursor.
    gate: Option<(usize, BoxFuture<'static, Result<()>>)>,
    /// Yields, at each refresh, the topics whose new partitions it has to find by itself.
    refreshes: BoxStream<'static, Vec<Topic>>,
    /// By topic id, the event times to yield from the partitions that it finds in that way.
    added_times: BTreeMap<String, EventTimes>,
}

struct Membership {
    group: String,
    /// By topic id.
    plans: BTreeMap<String, Plan>,
    has_end: bool,
    expects_more: bool,
    is_over: bool,
    /// Ends when the other members have reached the ends of their partitions.
    others: Option<BoxFuture<'static, Result<()>>>,
}

impl Driver {
    pub async fn start(client: Client, options: Options) -> Result<Driver> {
        options.check()?;
        check_filter(&client, &options.reading.filter).await?;
        let joins = options.joins();
        let Options { sources, patterns, group: name, grouping, reading } = options;
        let (admin, mut plans) = (client.admin(), Vec::new());
        for source in &sources {
            plans.push(Plan::of(&admin, source, reading.isolation, name.is_some()).await?);
        }
        let growing = || plans.iter().filter(|plan| plan.grows && !joins);
        let topics = growing().map(|plan| plan.topic.clone()).collect();
        let mut driver = Driver {
            refreshes: plan::refreshes(admin, topics, reading.refresh_interval),
            added_times: growing().map(|plan| (plan.topic.id.clone(), plan.event_times)).collect(),
            reader: Reader::new(client.clone(), reading),
            client,
            group: None,
            revoked: Vec::new(),
            membership: None,
            must_look: false,
            valid_until: None,
            gate: None,
        };
        let has_end = patterns.is_empty() && plans.iter().all(|plan| plan.bounds.is_some());
        if let Some(name) = &name {
            let topics = sources.into_iter().map(|source| source.topic).collect();
            let subscription =
                joins.then(|| v1::JoinRequest { topics, patterns, ..Default::default() });
            driver.group =
                Some(Group::start(&driver.client, name.clone(), grouping, subscription).await?);
        }
        match name {
            Some(group) if joins => {
                let plans = plans.into_iter().map(|plan| (plan.topic.id.clone(), plan)).collect();
                let (expects_more, is_over, others) = (true, false, None);
                driver.membership =
                    Some(Membership { group, plans, has_end, expects_more, is_over, others });
            }
            group => {
                for plan in &plans {
                    driver.read_whole(plan, group.as_deref()).await?;
                }
            }
        }
        Ok(driver)
    }

    /// Reads all of a plan's partitions, for a consumer that shares with nobody.
    async fn read_whole(&mut self, plan: &Plan, group: Option<&str>) -> Result<()> {
        let stable = self.group.as_ref().is_some_and(|it| it.commits() == Commits::InTransaction);
        let bookmarks = match group {
            Some(group) => {
                plan::bookmarks(&self.client.admin(), group, &plan.topic.name, stable).await?
            }
            None => Default::default(),
        };
        for &partition in &plan.partitions {
            let bookmark = bookmarks.get(&partition).copied();
            let committed = bookmark.map(|(place, _)| place);
            let claim =
                self.group.as_ref().map(|group| group.claim(&plan.topic, partition, committed));
            let (start, bound) = (bookmark.or(plan.start(partition)), plan.bound(partition));
            if !self.reader.add(&plan.topic, partition, start, bound, plan.event_times, claim) {
                return Err(ErrorKind::InvalidArgument.because(format!(
                    "partition {partition} of topic {:?} is subscribed to twice",
                    plan.topic.name
                )));
            }
        }
        Ok(())
    }

    pub fn let_go(&mut self) {
        self.revoked.drain(..).for_each(|claim| claim.let_go());
    }

    pub fn expects_more(&self) -> bool {
        self.must_look || self.membership.as_ref().is_some_and(|it| it.expects_more)
    }

    /// The next record, if nothing stands before it. Nearly every poll ends here.
    #[inline(always)]
    pub fn record_at_hand(&mut self) -> Option<Record> {
        if self.is_in_doubt() { None } else { self.unchecked_record_at_hand() }
    }

    /// The same, without a look at the clock to see whether the session may have ended.
    #[inline(always)]
    pub fn unchecked_record_at_hand(&mut self) -> Option<Record> {
        if self.gate.is_some() || self.has_news() {
            return None;
        }
        self.reader.record_at_hand()
    }

    #[inline(always)]
    fn has_news(&self) -> bool {
        self.group.as_ref().is_some_and(Group::polled) || self.must_look
    }

    #[inline(never)]
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Event>>> {
        loop {
            let should_look = self.has_news() || self.is_in_doubt();
            let step = if should_look { self.look() } else { self.poll_read(cx) };
            match step {
                Poll::Ready(Ok(Step::Yield(event))) => return Poll::Ready(Some(Ok(event))),
                Poll::Ready(Ok(Step::End)) => return Poll::Ready(None),
                Poll::Ready(Ok(Step::Again)) => {}
                Poll::Ready(Err(error)) => return Poll::Ready(Some(Err(error))),
                Poll::Pending if self.group.as_ref().is_some_and(|group| group.watch(cx)) => {}
                Poll::Pending => return Poll::Pending,
            }
        }
    }

    /// Whether the broker may have given the partitions to others by now. Only the clock can tell,
    /// since the group's task may have been frozen or blocked along with the application.
    #[inline]
    fn is_in_doubt(&self) -> bool {
        self.valid_until.is_some_and(|until| until <= Instant::now())
    }

    /// Takes one piece of the group's news. It is pending while the session is in doubt, or a
    /// transaction is being committed.
    #[cold]
    fn look(&mut self) -> Poll<Result<Step>> {
        self.let_go();
        let look = self.group.as_ref().expect("only a group is looked at").look();
        (self.must_look, self.valid_until) =
            (look.news.is_some() || look.is_held || look.is_lost, look.valid_until);
        if let Some(membership) = &mut self.membership {
            membership.expects_more = look.expects_more;
        }
        let names = |claims: &[Arc<Claim>]| claims.iter().map(|claim| claim.name()).collect();
        let event = match look.news {
            None if look.is_lost => return Poll::Ready(Ok(Step::End)),
            None if look.is_held || self.is_in_doubt() => return Poll::Pending,
            None => return Poll::Ready(Ok(Step::Again)),
            Some(News::Trouble(error)) => return Poll::Ready(Err(error)),
            Some(News::Ended(error)) => {
                self.membership.iter_mut().for_each(|membership| membership.is_over = true);
                return Poll::Ready(Err(error));
            }
            Some(News::Rewound(claims)) => {
                claims.iter().for_each(|claim| self.reader.rewind(claim));
                return Poll::Ready(Ok(Step::Again));
            }
            Some(News::Assigned(claims)) => {
                claims.iter().for_each(|claim| self.take_up(claim));
                Event::Assigned(names(&claims))
            }
            Some(News::Lost(claims)) => {
                claims.iter().for_each(|claim| self.put_down(claim));
                Event::Lost(names(&claims))
            }
            Some(News::Revoked(claims)) => {
                claims.iter().for_each(|claim| self.put_down(claim));
                self.revoked = claims;
                Event::Revoked(names(&self.revoked))
            }
        };
        self.membership.iter_mut().for_each(|membership| membership.others = None);
        Poll::Ready(Ok(Step::Yield(event)))
    }

    fn take_up(&mut self, claim: &Arc<Claim>) {
        let membership = self.membership.as_ref().expect("only a member is assigned partitions");
        let plan = membership.plans.get(&claim.topic.id);
        let inherited_at = claim.inherited.get().map_or(Timestamp::MIN, |it| it.commit_time);
        let bookmark = claim.committed().map(|it| (it, TombstoneWatch::Resumed(inherited_at)));
        let start = bookmark.or_else(|| plan?.start(claim.partition));
        let bound = match plan {
            Some(plan) => plan.bound(claim.partition),
            // A topic that was made again holds nothing from before the end.
            None => membership.has_end.then(Bound::default),
        };
        let times = EventTimes::default();
        self.reader.add(
            &claim.topic,
            claim.partition,
            start,
            bound,
            times,
            Some(Arc::clone(claim)),
        );
    }

    fn put_down(&mut self, claim: &Claim) {
        let index = self.reader.cursors.find(&claim.topic.name, claim.partition);
        self.gate.take_if(|(gated, _)| Some(*gated) == index);
        self.reader.remove(claim);
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step>> {
        if self.gate.is_some() {
            ready!(self.poll_gate(cx))?;
        }
        match ready!(self.reader.poll_record(cx))? {
            Some(record) => Poll::Ready(Ok(Step::Yield(Event::Record(record)))),
            None => self.poll_between_replies(cx),
        }
    }

    fn poll_gate(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let (index, commit) = self.gate.as_mut().expect("there is a gate");
        let (index, outcome) = (*index, ready!(commit.poll_unpin(cx)));
        self.gate = None;
        let Err(error) = outcome else { return Poll::Ready(Ok(())) };
        if self.reader.cursors[index].state == State::Following {
            self.reader.halt(index, State::Waiting);
        }
        Poll::Ready(if is_told_otherwise(error.kind()) { Ok(()) } else { Err(error) })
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
            Ok(()) => self.close_gate(),
            // Topics come and go under a pattern, and that is no error.
            Err(Failure(error, Some(topic)))
                if error.kind() == ErrorKind::TopicNotFound
                    && self
                        .membership
                        .as_ref()
                        .is_some_and(|it| !it.plans.contains_key(&topic.id)) => {}
            Err(Failure(error, _)) => {
                // The reply that told of this is still to be yielded.
                if error.kind() == ErrorKind::TombstonesMissed {
                    self.close_gate();
                }
                return Poll::Ready(Err(error));
            }
        }
        Poll::Ready(Ok(Step::Again))
    }

    /// With [`Commits::BeforeYielding`], holds back a new reply until its end is committed.
    fn close_gate(&mut self) {
        let group = self.group.as_ref().filter(|group| group.commits() == Commits::BeforeYielding);
        if let (Some(group), Some((index, end))) = (group, self.reader.reply_end()) {
            let claim = self.reader.cursors[index].claim.clone().expect("it is read for a group");
            let bookmark = claim.bookmark(end);
            let mut commit = group.commit_bookmarks(vec![(claim, bookmark)]).boxed();
            // The first poll takes its place in line, ahead of the commit of a close or a handover,
            // which gives back what was not yielded. Then it needs a task, since a commit that is
            // not polled would hold up all others.
            let commit = match unconstrained(&mut commit).now_or_never() {
                Some(outcome) => std::future::ready(outcome).boxed(),
                None => outcome_of(tokio::spawn(commit)).boxed(),
            };
            self.gate = Some((index, commit));
        }
    }

    /// Whether the stream is over, given that every partition that it reads is.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(membership) = self.membership.as_mut().filter(|it| !it.is_over) else {
            return Poll::Ready(Ok(()));
        };
        if !membership.has_end || membership.expects_more {
            return Poll::Pending;
        }
        // Two such members would each wait for the other to commit, which they do after the end.
        if self.group.as_ref().is_some_and(|group| group.commits().are_explicit()) {
            return Poll::Ready(Ok(()));
        }
        let others = membership.others.get_or_insert_with(|| {
            let mut bounds = BTreeMap::new();
            for plan in membership.plans.values() {
                let name = &plan.topic.name;
                let theirs =
                    plan.bounds.iter().flatten().filter(|(partition, _)| {
                        self.reader.cursors.find(name, **partition).is_none()
                    });
                bounds
                    .extend(theirs.map(|(partition, bound)| ((name.clone(), *partition), *bound)));
            }
            plan::group_reaches(self.client.admin(), membership.group.clone(), bounds).boxed()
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
                    let claim =
                        self.group.as_ref().map(|group| group.claim(&shared, partition, None));
                    self.reader.add(&shared, partition, None, None, times, claim);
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
