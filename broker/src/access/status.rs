//! The broker as a whole: how it is doing, and its history.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidelog_coordinator::group::Bookmark;
use tidelog_coordinator::group::Group;
use tidelog_coordinator::transaction::TransactionMetadata;
use tidelog_protocol::{Error, Resource, Result, Timestamp};
use tidelog_storage::folder::DiskState;
use tidelog_storage::log::LogId;

use super::cluster::{Coordinator, ForwardedCaller};
use super::{Access, AccessControl};
use crate::cluster::{Call, Message};
use crate::groups::{PartitionLag, Progress};
use crate::history::Sample;
use crate::partitions::Partitions;

pub struct Status {
    pub uptime: Duration,
    pub free_bytes: u64,
    pub disk: DiskState,
    pub stored_bytes: u64,
    pub topics: usize,
    pub partitions: usize,
    pub groups: usize,
    pub outages: Vec<Outage>,
    /// The id whose transaction has held readers back for longest.
    pub oldest_transaction: Option<(String, TransactionMetadata)>,
    /// The group and partition whose oldest unread record is the oldest of all.
    pub worst_lag: Option<(String, PartitionLag, Progress)>,
    /// That group's lag in all its partitions, unless one of them is out of service.
    pub worst_group_lag: Option<u64>,
    /// How many groups have a partition that is out of service.
    pub groups_with_unknown_lag: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct GroupsSummary {
    count: usize,
    worst: Option<WorstLag>,
    worst_group_lag: Option<u64>,
    with_unknown_lag: usize,
}

#[derive(Serialize, Deserialize)]
struct WorstLag {
    group: String,
    log: LogId,
    bookmark: Option<Bookmark>,
    member: Option<String>,
    progress: Progress,
}

impl WorstLag {
    fn resolve(self, partitions: &Partitions) -> Option<(String, PartitionLag, Progress)> {
        let WorstLag { group, log, bookmark, member, progress } = self;
        let (topic, partition) = (partitions.topic_by_id(log.topic)?, log.partition);
        Some((
            group,
            PartitionLag { topic, partition, bookmark, member, progress: Ok(progress) },
            progress,
        ))
    }
}

/// Asks the groups' coordinator for its part of the status.
#[derive(Serialize, Deserialize)]
pub(super) struct SummariseGroups {
    caller: ForwardedCaller,
}

impl Call for SummariseGroups {
    const NAME: &str = "summarise-groups";
    type Reply = GroupsSummary;
}
/// A partition that takes no writes.
pub struct Outage {
    pub topic: String,
    pub partition: u32,
    pub why: Error,
}

impl AccessControl {
    /// Those of the broker's internal logs that are out of service. This blocks.
    pub fn internal_outages(&self) -> Vec<Outage> {
        let broker = &self.broker;
        let all = [
            ("(catalog)", broker.topics.outage()),
            ("(bookmarks)", broker.groups.outage()),
            ("(transactions)", broker.transactions.outage()),
            ("(queues)", broker.queues.outage()),
            ("(accounts)", broker.accounts.outage()),
        ];
        let outage = |(name, why): (&str, Option<_>)| {
            Some(Outage { topic: name.to_owned(), partition: 0, why: why? })
        };
        all.into_iter().filter_map(outage).collect()
    }

    /// Answers another node's call. This may block on the local disk.
    pub async fn answer_peer(self: &Arc<Self>, message: Message) -> Bytes {
        if message.name != SummariseGroups::NAME {
            return self.broker.answer_peer(message).await;
        }
        let summarise = |call: SummariseGroups| async {
            self.for_peer(call.caller).summarise_groups(|_, _| {}).await
        };
        Box::pin(message.answer(summarise)).await
    }
    /// Records what is wrong with the TLS files, or that nothing is.
    pub fn set_certificate_error(&self, error: Option<String>) {
        *self.certificate_error.lock() = error;
    }
}

impl Access {
    /// The status of all that the caller may see. If an internal log is out of service, the rest is
    /// still reported. `visit` is called with each group's name and lags.
    pub async fn status(&self, visit: impl FnMut(&str, &[PartitionLag])) -> Result<Status> {
        self.screen(self.check_login())?;
        let broker = self.broker();
        let groups = match broker.cluster().filter(|_| !self.has_coordinator(Coordinator::Groups)) {
            Some(cluster) => {
                let call = SummariseGroups { caller: self.forwarded() };
                cluster
                    .on_leader(LogId::BOOKMARKS, &call, || self.summarise_groups(|_, _| {}))
                    .await
            }
            None => self.summarise_groups(visit).await,
        };
        let groups = groups.unwrap_or_default();
        let active = self.active_transactions().await;
        let (topics, space) = (self.topics(), &broker.partitions.storage.space);
        let mut status = Status {
            uptime: broker.env().clock.elapsed() - broker.started,
            free_bytes: space.measure(),
            disk: space.state(),
            oldest_transaction: active.into_iter().min_by_key(|(_, it)| it.started_at),
            stored_bytes: 0,
            topics: topics.len(),
            partitions: topics.iter().map(|topic| topic.replicas.len()).sum(),
            groups: groups.count,
            worst_group_lag: groups.worst_group_lag,
            groups_with_unknown_lag: groups.with_unknown_lag,
            outages: self.control().internal_outages(),
            worst_lag: groups.worst.and_then(|it| it.resolve(&broker.partitions)),
        };
        for topic in &topics {
            for replica in &topic.replicas {
                let (bytes, why) = replica
                    .with_partition_in_background(|it| (it.stored_bytes(), it.outage().cloned()));
                let (name, partition) = (topic.def.name(), replica.id.partition);
                status.stored_bytes += bytes;
                let outage = why.map(|why| Outage { topic: name.into(), partition, why });
                status.outages.extend(outage);
            }
        }
        Ok(status)
    }

    pub(super) async fn summarise_groups(
        &self,
        mut visit: impl FnMut(&str, &[PartitionLag]),
    ) -> Result<GroupsSummary> {
        let copy = |group: &Group| self.sees(Resource::Group, &group.name).then(|| group.clone());
        let groups = self.broker().groups.read_all(copy).committed().await?;
        let mut summary = GroupsSummary { count: groups.len(), ..GroupsSummary::default() };
        for group in groups {
            let lags = self.partition_lags(&group).await;
            visit(&group.name, &lags);
            let total: Option<u64> =
                lags.iter().map(|it| Some(it.progress.as_ref().ok()?.lag)).sum();
            summary.with_unknown_lag += usize::from(total.is_none());
            for PartitionLag { topic, partition, bookmark, member, progress } in lags {
                let Ok(progress @ Progress { lag: 1.., .. }) = progress else { continue };
                if summary.worst.as_ref().is_none_or(|worst| progress.age > worst.progress.age) {
                    let (group, log) = (group.name.clone(), topic.log(partition));
                    summary.worst_group_lag = total;
                    summary.worst = Some(WorstLag { group, log, bookmark, member, progress });
                }
            }
        }
        Ok(summary)
    }

    /// What is wrong with the TLS files. Only an admin is told the details, which include a path.
    pub fn certificate_error(&self) -> Option<String> {
        let error = self.control().certificate_error.lock().clone()?;
        let summary = "the broker cannot use its TLS files; its log says why";
        Some(if self.is_admin() { error } else { summary.to_owned() })
    }

    pub fn history(&self, after: Timestamp) -> Result<Vec<Sample>> {
        self.screen(self.check_login()).map(|()| self.broker().history.after(after))
    }

    pub fn free_bytes(&self) -> u64 {
        self.broker().partitions.storage.space.measure()
    }

    /// Whether records are being refused for want of disk. This does not block.
    pub fn is_disk_full(&self) -> bool {
        self.broker().partitions.storage.store.is_full()
    }

    /// How many bytes wait for a sync.
    pub fn unsynced_bytes(&self) -> u64 {
        self.broker().partitions.storage.store.unsynced_bytes()
    }
}
