//! Reads one topic from a client's cursor, for pages, event streams and WebSockets alike.
//!
//! The broker's [`Reader`] does the reading. This module decides which partitions it follows: those
//! of the cursor and any that are added later, except while they are out of service.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_broker::access::{Access, Coordinator};
use tidelog_broker::filter::Filter;
use tidelog_broker::reader::{PartitionCursor, ReadContext, Reader};
use tidelog_broker::{ReadFrom, Topic};
use tidelog_coordinator::group::Bookmark;
use tidelog_protocol::{Error, ErrorKind, Isolation, Position, Resource, Result, Right};
use tokio::time::Instant;
use uuid::Uuid;

use super::cursor::{Cursor, check_partition_count};
use super::outages::{Outages, is_leaderless, is_readable, outage_of};
use super::page::{Page, PageFormat};
use super::position::PartitionPosition;
use super::read_query::ReadQuery;
use super::request::Caller;
use crate::net::forwarding::Task;
use crate::net::{MemoryPermit, Peer, Shared};

/// How often a reader that waits looks for partitions that are new or back in service.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Where a reader stands. [`PageReader::resume`] goes on from this with another filter.
#[derive(Clone)]
pub struct ReadState {
    topic: Arc<Topic>,
    isolation: Isolation,
    pub cursor: Cursor,
    pub outages: Outages,
}

pub struct PageReader {
    pub state: ReadState,
    context: ReadContext,
    /// The reader's cursors are keyed by partition.
    reader: Reader<u32>,
}

/// Asks for a group's bookmarks in one topic, by partition.
#[derive(Serialize, Deserialize)]
pub struct ReadBookmarks {
    group: String,
    topic: Uuid,
}

impl Task for ReadBookmarks {
    const NAME: &str = "read-bookmarks";
    type Reply = BTreeMap<u32, Bookmark>;

    fn coordinator(&self) -> Coordinator {
        Coordinator::Groups
    }

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, _: &Shared, access: &Access, peer: &Peer) -> Result<Self::Reply> {
        let (ReadBookmarks { group, topic }, _busy) = (self, peer.replies.busy());
        let pending = access.run(move |access| access.group(&group).map(|it| it.bookmarks()));
        let all = pending.await?.committed().await?.into_iter();
        Ok(all
            .filter(|it| it.topic.def.id == topic)
            .map(|it| (it.partition, it.bookmark))
            .collect())
    }
}

impl PageReader {
    pub async fn open(caller: &Caller, topic: &str, query: ReadQuery) -> Result<PageReader> {
        caller.access.require(Right::Read, Resource::Topic, topic)?;
        let topic = caller.access.topic(topic, "")?;
        let (filter, isolation) = (Filter::parse(&query.filter)?, query.isolation());
        let cursor = match &query.cursor {
            Some(text) => Cursor::parse(text)?,
            None => {
                let (context, topic) = (caller.read_context(false), topic.clone());
                let bookmarks = match query.group.clone() {
                    Some(group) => {
                        caller.on_coordinator(ReadBookmarks { group, topic: topic.def.id }).await?
                    }
                    None => BTreeMap::new(),
                };
                let find = |access: Access| async move {
                    query.first_cursor(&access, &topic, &bookmarks).await
                };
                context.run_async(find).await?
            }
        };
        if cursor.topic != topic.def.id {
            return Err(ErrorKind::TopicNotFound.because(
                "the cursor is of another topic, or of one that was deleted and made again",
            ));
        }
        let state = ReadState { topic, isolation, cursor, outages: Outages::default() };
        let mut reader = PageReader::resume(caller, state, filter);
        reader.refresh().await.map(|()| reader)
    }

    pub fn resume(caller: &Caller, state: ReadState, filter: Filter) -> PageReader {
        let filter = filter.not_before(state.cursor.not_before);
        let context = caller.read_context(!filter.picks_all());
        PageReader { state, reader: Reader::new(context.clone(), filter), context }
    }

    /// Whether the cursor can move past records that the client is not sent.
    pub fn can_skip(&self) -> bool {
        !self.reader.filter.picks_all()
    }

    /// Returns the next page, with the permit that pays for it. The page is empty if the deadline passes,
    /// the broker stops, or a partition leaves service or returns, before there is a record.
    pub async fn next(
        &mut self,
        format: PageFormat,
        deadline: Instant,
    ) -> Result<(Page, MemoryPermit)> {
        let (outages, mut missing_paths) = (self.state.outages.clone(), None);
        loop {
            self.refresh().await?;
            let wait =
                if self.state.outages == outages { RECHECK_INTERVAL } else { Duration::ZERO };
            let mut page =
                Page::new(self.context.access.clone(), format, self.state.cursor.clone());
            page.missing_paths = missing_paths;
            let (mut page, permit) =
                self.reader.read(page, deadline.min(Instant::now() + wait)).await;
            self.state.cursor.clone_from(&page.cursor);
            match self.check_failures(std::mem::take(&mut page.failures)).await {
                Ok(()) => page.is_at_end = self.reader.is_at_end(),
                Err(error) if page.is_empty() => return Err(error),
                // The page's records go first, and the next read meets the error again.
                Err(_) => {}
            }
            let has_news = !page.is_empty() || self.state.outages != outages;
            if has_news || Instant::now() >= deadline || self.context.stop.is_cancelled() {
                return Ok((page, permit));
            }
            missing_paths = page.missing_paths;
        }
    }

    /// Succeeds if every partition that has failed is out of service. Any other failure is the whole reader's.
    async fn check_failures(&mut self, failures: Vec<(u32, Error)>) -> Result<()> {
        if !failures.is_empty() {
            self.refresh().await?;
        }
        let other = failures.into_iter().find(|(it, _)| !self.state.outages.contains(*it));
        other.map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Finds out which partitions are out of service, and follows all the others.
    async fn refresh(&mut self) -> Result<()> {
        let state = &mut self.state;
        let id = state.cursor.topic.to_string();
        state.topic = self.context.access.topic(state.topic.def.name(), &id)?;
        state.outages = Outages::default();
        if state.needs_survey() {
            let copy = state.clone();
            *state = self.context.run_async(|access| copy.survey(access)).await?;
        }
        for &PartitionPosition { partition, offset, epoch, .. } in &state.cursor.positions {
            if !self.reader.follows(&partition) && !state.outages.contains(partition) {
                let position = Position::Offset(offset);
                let from = ReadFrom { position, epoch, isolation: state.isolation };
                let cursor = PartitionCursor::new(state.topic.clone(), partition, from, 0);
                self.reader.follow(partition, cursor);
            }
        }
        Ok(())
    }
}

impl ReadState {
    fn needs_survey(&self) -> bool {
        let Cursor { is_whole, positions, .. } = &self.cursor;
        let is_serving = |partition| match self.topic.is_remote(partition) {
            true => !is_leaderless(&self.topic, partition),
            false => self.topic.is_serving(partition),
        };
        (*is_whole && positions.len() < self.topic.def.partitions() as usize)
            || positions.iter().any(|it| it.deferred.is_some() || !is_serving(it.partition))
    }

    /// Takes in new partitions, lists the outages, and resolves the starts that an outage had deferred.
    /// This blocks.
    async fn survey(mut self, access: Access) -> Result<ReadState> {
        let (access, topic, positions) = (&access, &self.topic, &mut self.cursor.positions);
        if self.cursor.is_whole {
            check_partition_count(topic.def.partitions() as usize)?;
            for partition in positions.len() as u32..topic.def.partitions() {
                let start = ReadFrom::default();
                positions
                    .push_back(PartitionPosition::find(access, topic, partition, start).await?);
            }
        }
        let count = positions.len();
        for position in positions {
            let (partition, mut resolved) = (position.partition, Ok(()));
            if is_readable(topic, partition) {
                resolved = position.resolve(access, topic, self.isolation).await;
            }
            match outage_of(access, topic, partition).await {
                Some(outage) => self.outages.add(partition, outage, count)?,
                None => resolved?,
            }
        }
        Ok(self)
    }
}
