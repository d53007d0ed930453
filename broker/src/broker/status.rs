//! How the broker is doing.

use std::time::Duration;

use tidelog_protocol::Error;

use super::{Broker, DiskState, Progress, Standing};
use crate::txn::Holder;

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
    pub oldest_transaction: Option<(String, Holder)>,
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
    /// It tells what it can, whatever is out of service.
    pub fn status(&self) -> Status {
        let all = self.survey_groups(|name, group| (name.to_owned(), group.clone()));
        let groups = all.and_then(|all| all.sync()).unwrap_or_default();
        let topics = self.topics();
        let mut status = Status {
            uptime: self.storage.store.env.clock.elapsed() - self.started,
            free_bytes: self.storage.space.measure(),
            disk: self.storage.space.state(),
            oldest_transaction: self.oldest_transaction(),
            stored_bytes: 0,
            topics: topics.len(),
            partitions: topics.iter().map(|topic| topic.slots.len()).sum(),
            groups: groups.len(),
            outages: Vec::new(),
            worst_lag: None,
        };
        for (name, group) in groups {
            for standing in self.standings(&group) {
                let Ok(progress @ Progress { lag: 1.., .. }) = standing.progress else { continue };
                if status.worst_lag.as_ref().is_none_or(|(.., worst)| progress.age > worst.age) {
                    status.worst_lag = Some((name.clone(), standing, progress));
                }
            }
        }

        let mut note = |topic: &str, partition, why: Option<Error>| {
            status.outages.extend(why.map(|why| Outage {
                topic: topic.to_owned(),
                partition,
                why,
            }));
        };
        note("(catalog)", 0, self.catalog.outage());
        note("(bookmarks)", 0, self.groups.outage());
        note("(transactions)", 0, self.transactions.outage());
        for topic in &topics {
            for slot in &topic.slots {
                let (view, why) =
                    slot.with(|partition| (partition.view(), partition.outage().cloned()));
                status.stored_bytes += view.map_or(0, |view| view.segment_sizes().sum());
                note(topic.def.name(), slot.id.partition, why);
            }
        }
        status
    }
}
