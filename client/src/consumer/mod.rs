//! Reading records.
//!
//! A [`Link`] brings replies, a [`Reply`] turns one into records, and a cursor for each partition
//! keeps the place. All state lives in the [`Consumer`] and changes only while it is polled, which
//! is what makes reading safe to cancel.

mod cursor;
mod cursors;
mod link;
mod options;
mod outage;
mod record;
mod reply;
#[cfg(test)]
mod tests;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tidelog_proto::v1;

pub use options::{ConsumerBuilder, Missed, Reset, Source};
pub use record::Record;

use crate::{Admin, Bookmark, Client, Error, ErrorKind, Offset, Position, Result, Retry, Topic};
use cursor::{Cursor, Place, State, Tag};
use cursors::Cursors;
use link::Link;
use options::Options;
use outage::Outage;
use reply::Reply;

/// A batch may grow to this size even if the broker's limit has been lowered since it was stored.
const MIN_UNPACK_LIMIT: u32 = 128 << 20;

/// A [`Stream`] of records, in offset order within each partition.
///
/// ```no_run
/// # async fn example() -> tidelog_client::Result<()> {
/// let client = tidelog_client::Client::connect("127.0.0.1:7470").await?;
/// let mut consumer = client.consumer().subscribe("orders").group("billing").build().await?;
/// while let Some(record) = consumer.next().await {
///     println!("{:?}", record?.value());
///     consumer.commit().await?;
/// }
/// # Ok(()) }
/// ```
///
/// It connects again by itself, and resumes where it stood. An error in a partition stops only that
/// partition, until [`Consumer::seek`] moves it. The stream ends when every partition has stopped
/// or reached the end of its [`Source`].
pub struct Consumer {
    client: Client,
    options: Options,
    cursors: Cursors,
    /// How many cursors have not stopped.
    live: usize,
    link: Link,
    outage: Outage,
    /// The reply whose records are being yielded, and its cursor.
    current: Option<(usize, Reply)>,
    /// Yields, at each refresh, the topics that are followed as a whole.
    refreshes: BoxStream<'static, Vec<Topic>>,
}

impl Consumer {
    async fn start(client: Client, options: Options) -> Result<Consumer> {
        if options.sources.is_empty() {
            return Err(ErrorKind::InvalidArgument
                .because("the consumer has nothing to read; subscribe it to a topic"));
        }
        let (admin, mut cursors, mut whole) = (client.admin(), Cursors::default(), Vec::new());
        for source in &options.sources {
            let topic = Arc::new(admin.topic(&source.topic).await?);
            cursors.add_source(&admin, &topic, source, options.group.as_deref()).await?;
            if source.partitions.is_empty() && source.until.is_none() {
                whole.push(topic);
            }
        }
        let follow = cursors.iter_mut().map(Cursor::follow).collect();
        Ok(Consumer {
            link: Link::open(&client, follow, options.prefetch_bytes, Duration::ZERO),
            refreshes: refreshes(admin, whole, options.refresh_interval),
            live: cursors.len(),
            outage: Outage::default(),
            current: None,
            cursors,
            client,
            options,
        })
    }

    /// The next record, or `None` at the end. Cancelling it loses nothing.
    #[inline]
    pub async fn next(&mut self) -> Option<Result<Record>> {
        StreamExt::next(self).await
    }

    /// The offset from which the next record of a partition will be yielded. It is `None` for a
    /// partition that is not read, or that begins at its start and has not been heard from yet.
    pub fn position(&self, topic: &str, partition: u32) -> Option<Offset> {
        Some(self.cursors[self.cursors.find(topic, partition)?].place?.offset)
    }

    /// Moves one of the partitions that are read, even one that has stopped. No record that was
    /// prefetched from the old position is yielded.
    pub async fn seek(
        &mut self,
        topic: &str,
        partition: u32,
        to: impl Into<Position>,
    ) -> Result<()> {
        let index = self.cursors.find(topic, partition).ok_or_else(|| {
            ErrorKind::InvalidArgument.because(format!(
                "cannot seek in partition {partition} of topic {topic:?}, which is not subscribed to"
            ))
        })?;
        let places = cursors::places(&self.client.admin(), topic, &[partition], to.into()).await?;
        self.current.take_if(|(current, _)| *current == index);
        let cursor = &mut self.cursors[index];
        self.live += usize::from(cursor.state == State::Stopped);
        self.link.follow(vec![cursor.seek(places.get(&partition).copied())]);
        Ok(())
    }

    /// A bookmark for each partition whose [`position`](Consumer::position) is known. They can be
    /// committed later, once the records yielded so far have been dealt with.
    pub fn bookmarks(&self) -> Vec<Bookmark> {
        self.cursors.iter().filter_map(Cursor::bookmark).collect()
    }

    /// Moves the group's bookmarks past everything yielded so far. It leaves alone the partitions
    /// that have not moved since their last commit.
    pub async fn commit(&mut self) -> Result<()> {
        let moved = self.cursors.iter().filter(|cursor| cursor.place != cursor.committed);
        let bookmarks: Vec<_> = moved.filter_map(Cursor::bookmark).collect();
        self.commit_bookmarks(bookmarks).await
    }

    /// Commits these bookmarks for the group, all or none. They usually come from
    /// [`Record::bookmark`] or [`Consumer::bookmarks`].
    pub async fn commit_bookmarks(
        &mut self,
        bookmarks: impl IntoIterator<Item = Bookmark>,
    ) -> Result<()> {
        let Some(group) = &self.options.group else {
            return Err(ErrorKind::InvalidArgument
                .because("cannot commit without a group; give the consumer one"));
        };
        let bookmarks: Vec<_> = bookmarks.into_iter().collect();
        if bookmarks.is_empty() {
            return Ok(());
        }
        let mut places = Vec::new();
        for &Bookmark { ref topic, partition, offset, epoch, .. } in &bookmarks {
            if let Some(index) = self.cursors.find(topic, partition) {
                // If the call fails or is cancelled, what the broker holds is unknown.
                self.cursors[index].committed = None;
                places.push((index, Place { offset, epoch }));
            }
        }
        self.client.admin().commit(group, bookmarks).await?;
        for (index, place) in places {
            self.cursors[index].committed = Some(place);
        }
        Ok(())
    }

    /// Deals with whatever comes next between two replies.
    fn poll_link(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if let Poll::Ready(Some(topics)) = self.refreshes.poll_next_unpin(cx) {
            self.refresh(topics);
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(match ready!(self.link.poll_reply(cx)) {
            Ok(reply) => self.receive(reply),
            Err(error) => self.reconnect(error),
        })
    }

    fn receive(&mut self, mut reply: v1::FetchResponse) -> Result<()> {
        self.outage = Outage::default();
        let (tag, Options { reset, reconnect_timeout, .. }) = (Tag(reply.tag), &self.options);
        if tag.index() >= self.cursors.len() || !self.cursors[tag.index()].expects(tag) {
            return Ok(());
        }
        let cursor = &mut self.cursors[tag.index()];
        if let Some(error) = reply.error.take() {
            let again = cursor.refused(error.into(), *reset, *reconnect_timeout, Instant::now());
            self.live -= usize::from(again.is_err());
            self.link.follow(Vec::from_iter(again?));
            return Ok(());
        }
        let (wanted, missed) = cursor.begin(&reply);
        missed.into_iter().for_each(&mut self.options.on_missed);
        let limit = u32::try_from(self.client.info().max_decompressed_bytes).unwrap_or(u32::MAX);
        let reply = Reply::new(reply, cursor.topic.clone(), wanted, limit.max(MIN_UNPACK_LIMIT));
        self.current = Some((tag.index(), reply));
        Ok(())
    }

    fn reconnect(&mut self, error: Error) -> Result<()> {
        let live = self.cursors.iter_mut().filter(|cursor| cursor.state != State::Stopped);
        let (follow, delay) = (live.map(Cursor::follow).collect(), self.outage.next_delay());
        self.link = Link::open(&self.client, follow, self.options.prefetch_bytes, delay);
        let is_overdue = self.outage.is_overdue(self.options.reconnect_timeout, Instant::now());
        if is_overdue || error.retry() != Retry::Safe { Err(error) } else { Ok(()) }
    }

    /// Follows the partitions that have been added, and asks again for those that were unavailable.
    fn refresh(&mut self, topics: Vec<Topic>) {
        let waiting = self.cursors.iter_mut().filter(|cursor| cursor.state == State::Waiting);
        let mut follow: Vec<_> = waiting.map(Cursor::follow).collect();
        for topic in topics.into_iter().map(Arc::new) {
            for partition in 0..topic.partitions {
                if let Some(cursor) = self.cursors.add(&topic, partition) {
                    follow.push(cursor.follow());
                    self.live += 1;
                }
            }
        }
        self.link.follow(follow);
    }

    fn stop(&mut self, index: usize) {
        self.link.unfollow(self.cursors[index].unfollow());
        self.live -= 1;
    }

    /// Leaves the current reply, which has been read to its end or to a batch that is bad.
    fn leave_reply(&mut self, outcome: Result<()>) -> Result<()> {
        let (index, reply) = self.current.take().expect("a reply is being read");
        if let Err(cause) = outcome {
            self.stop(index);
            let Cursor { topic, partition, .. } = &self.cursors[index];
            let offset = self.position(&topic.name, *partition).unwrap_or_default();
            return Err(cause.kind().because(format!(
                "cannot read offset {offset} in partition {partition} of topic {:?}: {cause}",
                topic.name
            )));
        }
        self.cursors[index].advance(reply.end());
        if self.cursors[index].is_at_bound() {
            self.stop(index);
        }
        Ok(())
    }
}

impl Stream for Consumer {
    type Item = Result<Record>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            match &mut this.current {
                Some((index, reply)) => match ready!(reply.poll_next(cx)) {
                    Ok(Some(record)) => {
                        this.cursors[*index].advance(record.offset() + 1);
                        return Poll::Ready(Some(Ok(record)));
                    }
                    end => this.leave_reply(end.map(drop))?,
                },
                None if this.live == 0 => return Poll::Ready(None),
                None => ready!(this.poll_link(cx))?,
            }
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("group", &self.options.group)
            .field("cursors", &self.cursors)
            .finish_non_exhaustive()
    }
}

fn refreshes(
    admin: Admin,
    known: Vec<Arc<Topic>>,
    every: Duration,
) -> BoxStream<'static, Vec<Topic>> {
    let round = move |(admin, known): (Admin, Vec<Arc<Topic>>)| async move {
        tokio::time::sleep(every).await;
        let mut topics = Vec::new();
        for old in &known {
            // If the topic or the broker has gone, the subscription says so.
            topics.extend(admin.topic(&old.name).await.ok().filter(|new| new.id == old.id));
        }
        Some((topics, (admin, known)))
    };
    stream::unfold((admin, known), round).boxed()
}
