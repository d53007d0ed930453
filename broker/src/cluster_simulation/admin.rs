//! An operator, who creates, alters, trims, compacts and deletes topics through any node.

use std::collections::BTreeMap;
use std::rc::Rc;

use tidelog_coordinator::catalog::{Alteration, NewTopic};
use tidelog_protocol::{ErrorKind, Isolation, Offset, Position, Result};
use tidelog_replication::INTERNAL_LOGS;
use tidelog_storage::log::LogId;

use super::clients::is_passing;
use super::model::TopicModel;
use super::plan::Fault;
use super::readers::topic_of;
use super::world::{World, note};
use crate::ReadFrom;
use crate::access::Access;

/// The settings of a topic whose tombstones and markers go as soon as they can.
pub const COMPACTED: [(&str, &str); 3] = [
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "0"),
    ("min.cleanable.dirty.ratio", "0"),
];

const RETENTION: [(&str, &str); 2] = [("retention.ms", "2000"), ("retention.bytes", "2000")];

pub fn owned(settings: &[(&str, &str)]) -> BTreeMap<String, String> {
    settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

impl World {
    /// Creates a topic, and returns its first partition.
    pub async fn create_topic(
        self: &Rc<Self>,
        partitions: u32,
        replicas: Option<u32>,
        settings: &[(&str, &str)],
    ) -> LogId {
        let name = format!("t{}", self.model.borrow().topics.len());
        let new = NewTopic {
            name: name.clone(),
            partitions: Some(partitions),
            replicas,
            settings: owned(settings),
        };
        let attempt = || {
            let new = new.clone();
            self.call(self.any_machine(), |access| async move {
                Ok(access.create_topic(new, true).await?.0.log(0))
            })
        };
        let log =
            self.retry(&format!("creating {new:?}"), attempt).await.expect("the topic is valid");
        let topic = TopicModel {
            name,
            is_sync: !settings.contains(&("durability", "async")),
            is_compacted: settings.contains(&COMPACTED[0]),
            may_expire: RETENTION.iter().any(|it| settings.contains(it)),
            may_be_deleted: false,
            is_deleted: false,
        };
        self.model.borrow_mut().topics.insert(log.topic, topic);
        log
    }

    pub async fn create_any_topic(self: &Rc<Self>) -> LogId {
        let mut settings = vec![
            ("durability", self.pick(&["sync", "sync", "async"])),
            ("segment.bytes", self.pick(&["1024", "2048", "65536"])),
            ("segment.ms", self.pick(&["1000", "3600000"])),
        ];
        match self.between(0..5) {
            0 | 1 => settings.extend(COMPACTED),
            2 => settings.push(self.pick(&RETENTION)),
            _ => {}
        }
        if self.plan.varies_copies && self.chance(0.3) {
            settings.push(("min.insync.replicas", self.pick(&["1", "3"])));
        }
        self.create_topic(self.pick(&[1, 1, 2]), self.any_copies(), &settings).await
    }

    fn any_copies(&self) -> Option<u32> {
        // Removals never leave fewer than two nodes.
        let may_shrink = self.plan.faults.contains(&Fault::Removal);
        let nodes = if may_shrink { 2 } else { self.all_machines().len() as u64 };
        let may_vary = self.plan.varies_copies && !self.plan.grows;
        (may_vary && self.chance(0.6)).then(|| self.between(1..nodes + 1) as u32)
    }

    /// The topic of `lasting` is never deleted.
    pub async fn administer(self: Rc<Self>, lasting: LogId) {
        while let Some(log) = self.next_log().await {
            let outcome = match self.between(0..16) {
                0 if self.logs().len() < 5 => {
                    self.create_any_topic().await;
                    Ok(())
                }
                1 if log.topic != lasting.topic => self.delete_topic(log).await,
                2 | 7 => self.alter_topic(log).await,
                3 => {
                    let end = self.model.borrow_mut().log(log).ends.values().next_back().copied();
                    self.trim(log, Offset(self.between(0..end.unwrap_or_default().0 + 1))).await
                }
                4..=6 => {
                    self.compact(
                        self.any_machine(),
                        self.pick(&[log, log, INTERNAL_LOGS[0], INTERNAL_LOGS[1]]),
                    )
                    .await
                }
                _ => continue,
            };
            note!(self, "  the operator's request for {log} ends with {outcome:?}");
            if let Err(error) = outcome {
                let is_out_of_range = matches!(error.kind(), ErrorKind::OffsetOutOfRange { .. });
                assert!(is_passing(&error) || is_out_of_range, "the operator is refused: {error}");
            }
        }
    }

    fn with_topic<T>(&self, log: LogId, work: impl FnOnce(&mut TopicModel) -> T) -> T {
        work(self.model.borrow_mut().topics.get_mut(&log.topic).expect("it has been created"))
    }

    async fn delete_topic(self: &Rc<Self>, log: LogId) -> Result<()> {
        let name = self.with_topic(log, |topic| {
            topic.may_be_deleted = true;
            topic.name.clone()
        });
        self.call(self.any_machine(), |access| async move { access.delete_topic(&name).await })
            .await?;
        self.with_topic(log, |topic| topic.is_deleted = true);
        Ok(())
    }

    async fn alter_topic(self: &Rc<Self>, log: LogId) -> Result<()> {
        let mut change = Alteration { replicas: self.any_copies(), ..Alteration::default() };
        if self.chance(0.3) && !self.with_topic(log, |topic| topic.is_compacted) {
            self.with_topic(log, |topic| topic.may_expire = true);
            change.set = owned(&[self.pick(&RETENTION)]);
        } else if self.chance(0.3) && !self.with_topic(log, |topic| topic.is_sync) {
            // The model goes on holding it to no more than an `async` topic promises.
            change.set = owned(&[("durability", self.pick(&["sync", "async"]))]);
        } else {
            change.set = owned(&[("segment.bytes", self.pick(&["1024", "4096"]))]);
            change.partitions = self.chance(0.3).then_some(2);
        }
        self.alter(log, change).await
    }

    pub async fn alter(self: &Rc<Self>, log: LogId, change: Alteration) -> Result<()> {
        note!(self, "  altering {log}: {change:?}");
        let name = self.with_topic(log, |topic| topic.name.clone());
        self.call(self.any_machine(), |access| async move {
            access.alter_topic(&name, &change, false).await.map(drop)
        })
        .await
    }

    pub async fn trim(self: &Rc<Self>, log: LogId, start: Offset) -> Result<()> {
        let asked = self.model.borrow_mut().log(log).trim_asked.max(start);
        self.model.borrow_mut().log(log).trim_asked = asked;
        note!(self, "  trimming {log} to {start}");
        let before = ReadFrom {
            position: Position::Offset(start),
            epoch: 0,
            isolation: Isolation::Committed,
        };
        let trim = move |access: Access| async move {
            let topic = topic_of(&access, log)?;
            access.trim(&topic, &[log.partition], before, false).await.map(drop)
        };
        self.call(self.any_machine(), trim).await?;
        let mut model = self.model.borrow_mut();
        model.log(log).trim_acknowledged = model.log(log).trim_acknowledged.max(start);
        Ok(())
    }

    /// Has one node compact its copy now, as it otherwise would only once that had grown.
    pub async fn compact(self: &Rc<Self>, machine: usize, log: LogId) -> Result<()> {
        let world = self.clone();
        self.call(machine, move |_| async move {
            let replica = world
                .replica(machine, log)
                .filter(|it| it.with_partition(|it| it.settings().compact));
            let broker = world.broker(machine).expect("it serves");
            replica.map_or(Ok(()), |replica| broker.partitions.storage.compact(&replica))
        })
        .await
    }
}
