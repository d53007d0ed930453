//! The broker as a whole: how it is doing, and its history.

use std::time::Duration;

use tidelog_coordinator::group::Group;
use tidelog_coordinator::transaction::TransactionMetadata;
use tidelog_protocol::{Error, Resource, Result, Timestamp};
use tidelog_storage::folder::DiskState;

use super::{Access, AccessControl};
use crate::groups::{PartitionLag, Progress};
use crate::history::Sample;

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
            ("(accounts)", broker.accounts.outage()),
        ];
        let outage = |(name, why): (&str, Option<_>)| {
            Some(Outage { topic: name.to_owned(), partition: 0, why: why? })
        };
        all.into_iter().filter_map(outage).collect()
    }

    /// Records what is wrong with the TLS files, or that nothing is.
    pub fn set_certificate_error(&self, error: Option<String>) {
        *self.certificate_error.lock() = error;
    }
}

impl Access {
    /// The status of all that the caller may see. If an internal log is out of service, the rest is
    /// still reported. `visit` is called with each group's name and lags.
    pub async fn status(&self, mut visit: impl FnMut(&str, &[PartitionLag])) -> Result<Status> {
        self.screen(self.check_login())?;
        let broker = self.broker();
        let copy = |group: &Group| self.sees(Resource::Group, &group.name).then(|| group.clone());
        let groups = broker.groups.read_all(copy).committed().await.unwrap_or_default();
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
            groups: groups.len(),
            outages: self.control().internal_outages(),
            worst_lag: None,
        };
        for group in groups {
            let lags = self.partition_lags(&group);
            visit(&group.name, &lags);
            for lag in lags {
                let Ok(progress @ Progress { lag: 1.., .. }) = lag.progress else { continue };
                if status.worst_lag.as_ref().is_none_or(|(.., worst)| progress.age > worst.age) {
                    status.worst_lag = Some((group.name.clone(), lag, progress));
                }
            }
        }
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
