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
    Admin, ErrorKind, Isolation, PartitionOffset, Position, Progress, Result, Retry, Source,
};

/// How often a member that has reached its ends asks whether the others have reached theirs.
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A source, with its positions resolved.
#[derive(Debug, Default)]
pub(super) struct ResolvedSource {
    pub topic: Arc<TopicRef>,
    pub partitions: Vec<u32>,
    /// Where reading begins in each partition. One that is not listed is read from its start.
    pub starts: HashMap<u32, FetchPosition>,
    /// `None` if the source has no end.
    pub bounds: Option<HashMap<u32, Bound>>,
    pub event_times: EventTimes,
    pub tombstones: TombstoneWatch,
    /// Whether the source includes partitions that are added later.
    pub grows: bool,
    /// Whether reading stops without an error if the topic is deleted. That is so for a topic that
    /// matched a pattern, because such topics come and go.
    pub may_vanish: bool,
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
        let topic = admin.topic(&source.topic).await?;
        let partitions = match source.partitions.last() {
            None => (0..topic.partitions).collect(),
            Some(&last) if last >= topic.partitions => return Err(topic.no_such_partition(last)),
            Some(_) => source.partitions.clone(),
        };
        let mut resolved = ResolvedSource { topic: TopicRef::of(&topic), ..Default::default() };
        if !has_group {
            resolved.event_times = EventTimes::between(source.from, source.until);
        }
        if let Some(from) = source.from {
            resolved.starts = positions(admin, &topic.name, &partitions, from, isolation).await?;
            resolved.tombstones = TombstoneWatch::starting_at(from);
        }
        if let Some(until) = source.until {
            let until = if resolved.event_times.has_end() { Position::End } else { until };
            let bound = |PartitionOffset { partition, offset, end_offset, .. }| {
                (partition, Bound { offset, existed: offset <= end_offset })
            };
            let found = admin.resolve(&topic.name, &partitions, until.into(), isolation).await?;
            resolved.bounds = Some(found.into_iter().map(bound).collect());
        }
        let grows = source.partitions.is_empty() && source.until.is_none();
        Ok(ResolvedSource { partitions, grows, ..resolved })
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
    let found = found.filter(|found| is_exact || found.offset > found.start_offset);
    Ok(found
        .map(|it| (it.partition, FetchPosition { offset: it.offset, epoch: it.epoch }))
        .collect())
}

/// Each item lists the sources, with the number of partitions that each one's topic has now.
pub(super) type Refreshes = BoxStream<'static, Vec<(Arc<ResolvedSource>, u32)>>;

/// Looks up the topics of `sources` at each interval.
pub(super) fn refreshes(
    admin: Admin,
    sources: Vec<Arc<ResolvedSource>>,
    every: Duration,
) -> Refreshes {
    let round = move |(admin, sources): (Admin, Vec<Arc<ResolvedSource>>)| async move {
        tokio::time::sleep(every).await;
        let mut found = Vec::new();
        for source in &sources {
            // If the topic or the broker has gone, the subscription says so.
            let topic = admin.topic(&source.topic.name).await.ok();
            let topic = topic.filter(|topic| topic.id == source.topic.id);
            found.extend(topic.map(|topic| (Arc::clone(source), topic.partitions)));
        }
        Some((found, (admin, sources)))
    };
    stream::unfold((admin, sources), round).boxed()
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
