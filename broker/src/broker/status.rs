//! How the broker is doing.

use std::time::Duration;

use tidelog_protocol::{Error, Resource};

use super::{Broker, DiskState, Progress, Standing, Topic};
use tidelog_coordinator::transaction::TransactionMetadata;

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
    /// The group, partition and progress whose oldest unread record is oldest.
    pub worst_lag: Option<(String, Standing, Progress)>,
}

/// A partition that takes no writes.
pub struct Outage {
    pub topic: String,
    pub partition: u32,
    pub why: Error,
}

impl Broker {
    /// Those of the broker's own logs that are out of service.
    pub fn own_outages(&self) -> Vec<Outage> {
        let all = [
            ("(catalog)", self.catalog.outage()),
            ("(bookmarks)", self.groups.outage()),
            ("(transactions)", self.transactions.outage()),
            ("(accounts)", self.accounts.outage()),
        ];
        let outage = |(name, why): (&str, Option<_>)| {
            Some(Outage { topic: name.to_owned(), partition: 0, why: why? })
        };
        all.into_iter().filter_map(outage).collect()
    }

    #[cfg(test)]
    pub fn status(&self) -> Status {
        self.survey(|_, _| true, |_, _| {})
    }

    /// How many bytes wait for a sync.
    pub fn unsynced_bytes(&self) -> u64 {
        self.storage.store.unsynced_bytes()
    }

    /// It tells what it can, whatever is out of service, of what `is_shown`. Each group's standings
    /// go to `visit` on the way.
    pub fn survey(
        &self,
        is_shown: impl Fn(Resource, &str) -> bool,
        mut visit: impl FnMut(&str, &[Standing]),
    ) -> Status {
        let all = self.survey_groups(|name, group| (name.to_owned(), group.clone()));
        let mut groups = all.and_then(|all| all.sync()).unwrap_or_default();
        groups.retain(|(name, _)| is_shown(Resource::Group, name));
        let is_topic_shown = |topic: &Topic| is_shown(Resource::Topic, topic.def.name());
        let mut topics = self.topics();
        topics.retain(|topic| is_topic_shown(topic));
        let mut status = Status {
            uptime: self.storage.store.env.clock.elapsed() - self.started,
            free_bytes: self.storage.space.measure(),
            disk: self.storage.space.state(),
            oldest_transaction: self.oldest_transaction(|id| is_shown(Resource::Transaction, id)),
            stored_bytes: 0,
            topics: topics.len(),
            partitions: topics.iter().map(|topic| topic.replicas.len()).sum(),
            groups: groups.len(),
            outages: self.own_outages(),
            worst_lag: None,
        };
        for (name, group) in groups {
            let standings = self.standings(&group, is_topic_shown);
            visit(&name, &standings);
            for standing in standings {
                let Ok(progress @ Progress { lag: 1.., .. }) = standing.progress else { continue };
                if status.worst_lag.as_ref().is_none_or(|(.., worst)| progress.age > worst.age) {
                    status.worst_lag = Some((name.clone(), standing, progress));
                }
            }
        }

        for topic in &topics {
            for replica in &topic.replicas {
                let (bytes, why) = replica.visit(|it| (it.stored_bytes(), it.outage().cloned()));
                status.stored_bytes += bytes;
                let partition = replica.id.partition;
                status.outages.extend(why.map(|why| Outage {
                    topic: topic.def.name().to_owned(),
                    partition,
                    why,
                }));
            }
        }
        status
    }
}
