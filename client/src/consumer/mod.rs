//! The consumer, which reads records alone or as a member of a group.
//!
//! All reading happens while the application polls. The [`poller`] first handles any event of the
//! group, and then asks the [`reader`] for a record. The reader receives replies over its
//! [`subscriptions`], and keeps a [`cursor`] for each partition.
//!
//! Heartbeats and commits run in the background task of [`group`]. That task and the reader share
//! an [`owned_partition`] for each partition, which tracks the offset that may be committed.

mod builder;
mod cursor;
mod cursors;
mod event_times;
mod for_jobs;
mod group;
mod latest;
mod options;
mod owned_partition;
mod poller;
mod position;
mod reader;
mod record;
mod reply;
mod resolve;
mod source;
mod subscription;
mod subscriptions;
#[cfg(test)]
mod tests;
mod tombstones;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::Stream;
use futures_util::future::BoxFuture;

pub use builder::ConsumerBuilder;
pub(crate) use for_jobs::PartitionStatus;
pub(crate) use group::{CommittingOffsets, ConsumedOffsets};
pub use options::{Commits, Missed, Reset};
pub use record::Record;
pub use source::Source;
pub(crate) use subscription::check_filter;

use crate::debug::brief_debug;
use crate::{Bookmark, ErrorKind, Offset, Position, Result, TopicPartition};
use cursor::{Cursor, State};
use group::Group;
use owned_partition::OwnedPartition;
use reader::Reader;
use resolve::{Refreshes, ResolvedSource};
use tombstones::TombstoneWatch;

/// A [`Stream`] of records, in offset order within each partition.
///
/// ```no_run
/// # async fn example() -> tidelog_client::Result<()> {
/// let client = tidelog_client::Client::connect("127.0.0.1:7470").await?;
/// let mut consumer = client.consumer().subscribe("orders").group("billing").build().await?;
/// while let Some(record) = consumer.next().await {
///     let record = record?;
///     println!("{:?}", record.value());
///     record.done();
/// }
/// consumer.close().await
/// # }
/// ```
///
/// The consumer reconnects by itself, follows its partitions to new leaders, and resumes at its
/// position. An error in a partition stops only that partition, until [`Consumer::seek`] moves it.
/// The stream ends when every partition has stopped or reached the end of its [`Source`]. A group's
/// member ends only if its sources do.
///
/// Every method is safe to cancel. A dropped consumer still commits and leaves its group, but only
/// [`Consumer::close`] waits for that.
pub struct Consumer {
    reader: Reader,
    group: Option<Group>,
    /// The revoked partitions that the application has been told of, and may still commit.
    revoked: Vec<Arc<OwnedPartition>>,
    /// `None` unless the consumer is a member of its group.
    membership: Option<Membership>,
    /// Whether the group must be checked before another record is yielded.
    must_check: bool,
    /// When the member's session expires, as of the last check of the group.
    valid_until: Option<Instant>,
    /// With [`Commits::BeforeYielding`], the current reply's cursor and the commit that its records
    /// wait for.
    pending_commit: Option<(usize, BoxFuture<'static, Result<()>>)>,
    /// Yields at each refresh interval, which is when unavailable partitions are asked for again.
    /// A consumer that is not a member also learns of added partitions from it.
    refreshes: Refreshes,
}

/// What a consumer needs to know only if it has joined its group.
struct Membership {
    group: String,
    /// By topic id.
    resolved: BTreeMap<String, Arc<ResolvedSource>>,
    has_end: bool,
    expects_more: bool,
    is_over: bool,
    /// Completes when the other members have reached the ends of their partitions.
    others: Option<BoxFuture<'static, Result<()>>>,
}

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

impl Consumer {
    /// The next record, or `None` at the end.
    #[inline]
    pub async fn next(&mut self) -> Option<Result<Record>> {
        match self.next_buffered() {
            Some(record) => Some(Ok(record)),
            None => poll_fn(|cx| self.poll_past_events(cx)).await,
        }
    }

    /// Like [`Consumer::next`], but also reports when partitions are assigned, revoked or lost.
    pub async fn next_event(&mut self) -> Option<Result<Event>> {
        match self.next_buffered() {
            Some(record) => Some(Ok(Event::Record(record))),
            None => poll_fn(|cx| self.poll_event(cx)).await,
        }
    }

    /// The partitions that the consumer reads, in order, as of the last poll.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        let name = |cursor: &Cursor| TopicPartition {
            topic: cursor.topic.name.clone(),
            partition: cursor.partition,
        };
        let mut names: Vec<_> = self.reader.cursors.iter().map(name).collect();
        names.sort();
        names
    }

    /// The offset from which the next record of a partition will be yielded. It is `None` for a
    /// partition that is not read, or that begins at its start and has not been heard from yet.
    pub fn position(&self, topic: &str, partition: u32) -> Option<Offset> {
        let cursors = &self.reader.cursors;
        Some(cursors[cursors.find(topic, partition)?].position()?.offset)
    }

    /// Moves the position in one of the partitions that are read, even one that has stopped. No
    /// record that was prefetched from the old position is yielded, and no earlier record has to be
    /// marked done. An event time has the same meaning as in [`Source::start_at`].
    pub async fn seek(
        &mut self,
        topic: &str,
        partition: u32,
        to: impl Into<Position>,
    ) -> Result<()> {
        let index = self.index_of("seek in", topic, partition)?;
        let (admin, isolation) = (self.reader.client.admin(), self.reader.options.isolation);
        let to = to.into();
        let positions = resolve::positions(&admin, topic, &[partition], to, isolation).await?;
        let cursor = &mut self.reader.cursors[index];
        if self.group.is_none() {
            cursor.event_times = cursor.event_times.starting_at(to);
        }
        cursor.tombstones = TombstoneWatch::starting_at(to);
        self.reader.seek(index, positions.get(&partition).copied());
        Ok(())
    }

    /// Changes the [filter](ConsumerBuilder::filter), or with `""` removes it. The new filter
    /// applies to every record from each [`position`](Consumer::position) on, even if it was
    /// prefetched. Records that the old filter skipped during earlier polls are not revisited.
    /// After an error, the old filter stays.
    pub async fn set_filter(&mut self, expression: impl Into<String>) -> Result<()> {
        let (expression, client) = (expression.into(), self.reader.client.clone());
        subscription::check_filter(&client, &expression).await?;
        self.reader.set_filter(expression);
        Ok(())
    }

    /// Yields no more of a partition until [`Consumer::resume`], and frees its share of the
    /// prefetch. A member must still be polled. A pause ends when the partition is taken away.
    pub fn pause(&mut self, topic: &str, partition: u32) -> Result<()> {
        let index = self.index_of("pause", topic, partition)?;
        self.reader.halt(index, State::Paused);
        Ok(())
    }

    /// Resumes a partition where it was paused.
    pub fn resume(&mut self, topic: &str, partition: u32) -> Result<()> {
        let index = self.index_of("resume", topic, partition)?;
        self.reader.resume(index);
        Ok(())
    }

    #[inline(never)]
    fn poll_past_events(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Record>>> {
        loop {
            match ready!(self.poll_event(cx)?) {
                Some(Event::Record(record)) => return Poll::Ready(Some(Ok(record))),
                Some(_) => {}
                None => return Poll::Ready(None),
            }
        }
    }

    fn index_of(&self, verb: &str, topic: &str, partition: u32) -> Result<usize> {
        self.reader.cursors.find(topic, partition).ok_or_else(|| {
            ErrorKind::InvalidArgument.because(format!(
                "cannot {verb} partition {partition} of topic {topic:?}, which the consumer does \
                 not read"
            ))
        })
    }

    /// A bookmark for each partition whose [`position`](Consumer::position) is known. They can be
    /// committed later, once the records yielded so far have been dealt with.
    pub fn bookmarks(&self) -> Vec<Bookmark> {
        self.reader.cursors.iter().filter_map(Cursor::bookmark).collect()
    }

    /// Commits now. With [`Commits::WhenDone`] that covers the records that are done, and otherwise
    /// all that were yielded. A commit that is cancelled may still be made, but never after a later
    /// one.
    ///
    /// # Errors
    /// [`PartitionLost`](ErrorKind::PartitionLost) or [`MemberEvicted`](ErrorKind::MemberEvicted),
    /// if it is too late. The consumer can go on.
    pub async fn commit(&mut self) -> Result<()> {
        let (group, partitions) = (self.group()?, self.partitions().cloned().collect());
        match group.commits() {
            Commits::WhenDone => group.commit_progress().await,
            Commits::Manual => group.commit_floors(partitions).await,
            Commits::BeforeYielding => Ok(()),
            Commits::InTransaction => Err(ErrorKind::InvalidArgument
                .because("the consumer's bookmarks move only when a transaction commits")),
        }
    }

    /// With [`Commits::Manual`], commits these bookmarks, all or none. They usually come from
    /// [`Record::bookmark`] or [`Consumer::bookmarks`].
    pub async fn commit_bookmarks(
        &mut self,
        bookmarks: impl IntoIterator<Item = Bookmark>,
    ) -> Result<()> {
        let group = self.group()?;
        if group.commits() != Commits::Manual {
            return Err(ErrorKind::InvalidArgument.because(
                "the consumer commits by itself; choose `Commits::Manual` to give it bookmarks",
            ));
        }
        let entries = bookmarks.into_iter().map(|bookmark| {
            let owned = self.owned_for(&bookmark)?;
            Ok((Arc::clone(owned), Bookmark { lease: owned.lease, ..bookmark }))
        });
        let entries = entries.collect::<Result<_>>()?;
        group.commit_bookmarks(entries).await
    }

    fn partitions(&self) -> impl Iterator<Item = &Arc<OwnedPartition>> {
        let read = self.reader.cursors.iter().filter_map(|cursor| cursor.owned.as_ref());
        read.chain(&self.revoked)
    }

    fn owned_for(&self, bookmark: &Bookmark) -> Result<&Arc<OwnedPartition>> {
        let Bookmark { topic, partition, lease, .. } = bookmark;
        let cursors = &self.reader.cursors;
        let read = cursors.find(topic, *partition).and_then(|index| cursors[index].owned.as_ref());
        let owned = read.or_else(|| {
            self.revoked.iter().find(|it| it.partition == *partition && it.topic.name == *topic)
        });
        owned.filter(|owned| *lease == 0 || *lease == owned.lease).ok_or_else(|| {
            ErrorKind::PartitionLost.because(format!(
                "cannot commit in partition {partition} of topic {topic:?}: the consumer does not \
                 read it, or has lost it since the bookmark was made"
            ))
        })
    }

    pub(crate) fn inputs(&self) -> Result<ConsumedOffsets> {
        let group = self.group.as_ref().filter(|it| it.commits() == Commits::InTransaction);
        group.map(Group::inputs).ok_or_else(|| {
            ErrorKind::InvalidArgument
                .because("a transaction's consumer needs a group, and `Commits::InTransaction`")
        })
    }

    fn group(&self) -> Result<&Group> {
        self.group.as_ref().ok_or_else(|| {
            ErrorKind::InvalidArgument
                .because("cannot commit without a group; give the consumer one")
        })
    }

    /// Commits, unless commits are manual or transactional, and leaves the group so that its
    /// partitions move at once. This does not wait for records that are not done: they are read
    /// again.
    pub async fn close(mut self) -> Result<()> {
        self.reader.report_missing_paths();
        match self.group {
            Some(group) => group.close().await,
            None => Ok(()),
        }
    }
}

impl Stream for Consumer {
    type Item = Result<Record>;

    #[inline(always)]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(record) = self.next_buffered() {
            return Poll::Ready(Some(Ok(record)));
        }
        self.poll_past_events(cx)
    }
}

brief_debug!(Consumer, cursors: reader.cursors);
