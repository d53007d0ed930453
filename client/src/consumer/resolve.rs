//! What a consumer looks up before it reads: its topics, and where each partition begins and ends.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use super::cursor::Bound;
use super::event_times::EventTimes;
use super::position::{FetchPosition, TopicRef};
use super::tombstones::TombstoneWatch;
use crate::{
    Admin, Bookmark, ErrorKind, Isolation, PartitionOffset, Position, Progress, Result, Retry,
    Source, Topic,
};

/// How often a member that has reached its ends asks whether the others have reached theirs.
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A source, with its positions resolved.
#[derive(Debug)]
pub(super) struct ResolvedSource {
    pub topic: Arc<TopicRef>,
    pub partitions: Vec<u32>,
    /// `None` if the source does not say where to begin.
    pub starts: Option<HashMap<u32, FetchPosition>>,
    /// `None` if the source has no end.
    pub bounds: Option<HashMap<u32, Bound>>,
    pub event_times: EventTimes,
    tombstones: TombstoneWatch,
    /// Whether the source includes partitions that are added later.
    pub grows: bool,
}

impl ResolvedSource {
    /// Resolves a source. In a group, an event time only picks an offset and filters nothing.
    /// Otherwise the bookmark would pass a filtered record, which a later run with another range
    /// would then miss.
    pub async fn of(
        admin: &Admin,
        source: &Source,
        isolation: Isolation,
        has_group: bool,
    ) -> Result<ResolvedSource> {
        let event_times = match has_group {
            true => EventTimes::default(),
            false => EventTimes::between(source.from, source.until),
        };
        let topic = admin.topic(&source.topic).await?;
        let partitions = match source.partitions.last() {
            None => (0..topic.partitions).collect(),
            Some(&last) if last >= topic.partitions => return Err(topic.no_such_partition(last)),
            Some(_) => source.partitions.clone(),
        };
        let (mut starts, mut bounds) = (None, None);
        if let Some(from) = source.from {
            starts = Some(positions(admin, &topic.name, &partitions, from, isolation).await?);
        }
        if let Some(until) = source.until {
            let until = if event_times.has_end() { Position::End } else { until };
            let bound = |PartitionOffset { partition, offset, end_offset, .. }| {
                (partition, Bound { offset, existed: offset <= end_offset })
            };
            let found = admin.resolve(&topic.name, &partitions, until.into(), isolation).await?;
            bounds = Some(found.into_iter().map(bound).collect());
        }
        let grows = source.partitions.is_empty() && source.until.is_none();
        let tombstones = source.from.map(TombstoneWatch::starting_at).unwrap_or_default();
        Ok(ResolvedSource {
            topic: TopicRef::of(&topic),
            partitions,
            starts,
            bounds,
            event_times,
            tombstones,
            grows,
        })
    }

    pub fn start(&self, partition: u32) -> Option<(FetchPosition, TombstoneWatch)> {
        Some((*self.starts.as_ref()?.get(&partition)?, self.tombstones))
    }

    /// Returns where a partition ends. One that was added since holds nothing from before the end.
    pub fn bound(&self, partition: u32) -> Option<Bound> {
        Some(self.bounds.as_ref()?.get(&partition).copied().unwrap_or_default())
    }
}

/// Resolves `position` in each of `partitions`. A partition is left out if that is its start,
/// because the start's offset could expire before it is read.
pub(super) async fn positions(
    admin: &Admin,
    topic: &str,
    partitions: &[u32],
    position: Position,
    isolation: Isolation,
) -> Result<HashMap<u32, FetchPosition>> {
    if position == Position::Start {
        return Ok(HashMap::new());
    }
    let is_exact = matches!(position, Position::Offset(_) | Position::End);
    let found = admin.resolve(topic, partitions, position.into(), isolation).await?.into_iter();
    Ok(found
        .filter(|found| is_exact || found.offset > found.start_offset)
        .map(|PartitionOffset { partition, offset, epoch, .. }| {
            (partition, FetchPosition { offset, epoch })
        })
        .collect())
}

pub(super) async fn bookmarks(
    admin: &Admin,
    group: &str,
    topic: &str,
    stable: bool,
) -> Result<HashMap<u32, (FetchPosition, TombstoneWatch)>> {
    let resume = |bookmark: &Bookmark| {
        (bookmark.partition, (bookmark.into(), TombstoneWatch::Resumed(bookmark.commit_time)))
    };
    Ok(admin.read_bookmarks(group, &[topic], stable).await?.iter().map(resume).collect())
}

/// Yields the present state of the `known` topics at each interval.
pub(super) fn refreshes(
    admin: Admin,
    known: Vec<Arc<TopicRef>>,
    every: Duration,
) -> BoxStream<'static, Vec<Topic>> {
    let round = move |(admin, known): (Admin, Vec<Arc<TopicRef>>)| async move {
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

/// Completes when the group's bookmarks have reached `bounds`, or have nothing left to read before
/// them.
pub(super) async fn group_reaches(
    admin: Admin,
    group: String,
    bounds: BTreeMap<(String, u32), Bound>,
) -> Result<()> {
    let is_short = |progress: &Progress| {
        let at = progress.bookmark.as_ref().map(|it| it.offset).unwrap_or_default();
        let bound = bounds.get(&(progress.topic.clone(), progress.partition));
        bound.is_some_and(|bound| {
            at.max(progress.start_offset) < bound.offset
                && progress.error.is_none()
                && (progress.lag > 0 || !bound.existed)
        })
    };
    while !bounds.is_empty() {
        match admin.describe_group(&group).await {
            Ok(description) if !description.progress.iter().any(is_short) => break,
            Err(error)
                if error.retry() == Retry::Never && error.kind() != ErrorKind::GroupNotFound =>
            {
                return Err(error);
            }
            _ => tokio::time::sleep(GROUP_POLL_INTERVAL).await,
        }
    }
    Ok(())
}
