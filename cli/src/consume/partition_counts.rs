//! How many partitions each topic has. `--json` prints that with every record, so that `produce` can
//! tell whether the record's partition means the same in another topic.

use std::collections::BTreeMap;

use tidelog_client::{Admin, ErrorKind, Record, Result};

pub struct PartitionCounts {
    admin: Admin,
    /// The count is `None` for a topic that was deleted before it could be looked up.
    by_topic: BTreeMap<String, Option<u32>>,
}

impl PartitionCounts {
    pub fn new(admin: Admin) -> PartitionCounts {
        PartitionCounts { admin, by_topic: BTreeMap::new() }
    }

    /// Whether the record's topic is new, or has gained the record's partition since it was looked up.
    pub fn must_look_up(&self, record: &Record) -> bool {
        let known = self.by_topic.get(record.topic());
        known.is_none_or(|count| count.is_some_and(|count| count <= record.partition()))
    }

    pub async fn look_up(&mut self, topic: &str) -> Result<()> {
        let count = match self.admin.topic(topic).await {
            Ok(topic) => Some(topic.partitions),
            Err(error) if error.kind() == ErrorKind::TopicNotFound => None,
            Err(error) => return Err(error),
        };
        self.by_topic.insert(topic.to_owned(), count);
        Ok(())
    }

    pub fn of(&self, record: &Record) -> Option<u32> {
        *self.by_topic.get(record.topic())?
    }
}
