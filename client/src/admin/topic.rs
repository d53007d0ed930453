//! Topics and their settings.

use std::collections::BTreeMap;
use std::time::Duration;

use tidelog_proto::v1;

use crate::call::{call, required};
use crate::{Admin, Error, ErrorKind, Offset, Result};

/// A topic and its settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// A UUID. A topic made again under an old name has a new one.
    pub id: String,
    /// How many partitions it has. They are numbered from 0.
    pub partitions: u32,
    /// Every setting, in Kafka's form: milliseconds, bytes, and -1 for no limit. One that was set on
    /// this topic reads as it was given, although the TTL and the size cap apply only while
    /// `cleanup.policy` includes `delete`. It is empty for a user who lacks the right `describe-configs`.
    pub settings: BTreeMap<String, String>,
    /// The names of the settings that were set on this topic. The rest are defaults.
    pub overridden: Vec<String>,
    /// The largest batch that it takes.
    pub max_batch_bytes: u64,
    /// Whether it is compacted, and so takes only records that have a key.
    pub compacted: bool,
    /// How far a record's event time may lie ahead of the broker's clock, if there is a limit.
    pub max_time_ahead: Option<Duration>,
    /// How far it may lie behind.
    pub max_time_behind: Option<Duration>,
}

impl Topic {
    pub(crate) fn no_such_partition(&self, partition: u32) -> Error {
        ErrorKind::PartitionNotFound.because(format!(
            "topic {:?} has no partition {partition}; it has {}, numbered from 0",
            self.name, self.partitions
        ))
    }

    fn from_wire(topic: Option<v1::Topic>) -> Result<Topic> {
        let topic = required(topic.filter(|topic| topic.partitions > 0), "topic")?;
        Ok(Topic {
            name: topic.name,
            id: topic.id,
            partitions: topic.partitions,
            settings: topic.settings,
            overridden: topic.overridden,
            max_batch_bytes: topic.max_batch_bytes,
            compacted: topic.compacted,
            max_time_ahead: topic.max_time_ahead_ms.map(Duration::from_millis),
            max_time_behind: topic.max_time_behind_ms.map(Duration::from_millis),
        })
    }
}

#[cfg(test)]
impl Topic {
    pub(crate) fn example(partitions: u32) -> Topic {
        let topic =
            v1::Topic { name: "t".into(), id: "id".into(), partitions, ..Default::default() };
        Topic::from_wire(Some(topic)).unwrap()
    }
}

/// A topic to make. A plain name converts to one that has the broker's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic(v1::CreateTopicRequest);

impl NewTopic {
    /// A topic with the broker's defaults.
    pub fn new(name: impl Into<String>) -> NewTopic {
        NewTopic(v1::CreateTopicRequest { name: name.into(), ..Default::default() })
    }

    /// Gives it this many partitions.
    pub fn partitions(mut self, count: u32) -> NewTopic {
        self.0.partitions = Some(count);
        self
    }

    /// Keeps this many copies of each partition. By default there are three, or one on each node
    /// while there are fewer nodes.
    pub fn replicas(mut self, count: u32) -> NewTopic {
        self.0.replicas = Some(count);
        self
    }

    /// Gives it a setting, which may have a unit: `set("retention.ms", "1h")`.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> NewTopic {
        self.0.settings.insert(name.into(), value.into());
        self
    }

    /// Accepts a topic of that name as it is, instead of failing.
    pub fn if_not_exists(mut self, accept: bool) -> NewTopic {
        self.0.if_not_exists = accept;
        self
    }
}

impl From<&str> for NewTopic {
    fn from(name: &str) -> NewTopic {
        NewTopic::new(name)
    }
}

/// The topic that was made or found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CreatedTopic {
    /// The topic.
    pub topic: Topic,
    /// False if it existed already.
    pub created: bool,
}

/// A change to a topic, made whole or not at all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TopicChange(v1::AlterTopicRequest);

impl TopicChange {
    /// No change yet.
    pub fn new() -> TopicChange {
        TopicChange::default()
    }

    /// Grows the topic to this many partitions.
    pub fn partitions(mut self, count: u32) -> TopicChange {
        self.0.partitions = Some(count);
        self
    }

    /// Keeps this many copies of each partition. A lower number than before deletes copies.
    pub fn replicas(mut self, count: u32) -> TopicChange {
        self.0.replicas = Some(count);
        self
    }

    /// Sets a setting, which may have a unit.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> TopicChange {
        self.0.set.insert(name.into(), value.into());
        self
    }

    /// Returns a setting to its default.
    pub fn unset(mut self, name: impl Into<String>) -> TopicChange {
        self.0.unset.push(name.into());
        self
    }

    /// Checks the change and reports its effect without making it.
    pub fn dry_run(mut self, dry_run: bool) -> TopicChange {
        self.0.dry_run = dry_run;
        self
    }
}

/// The effect of a [`TopicChange`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AlteredTopic {
    /// The topic after the change.
    pub topic: Topic,
    /// How many readable records the new TTL or size cap removes at once.
    pub records_removed: u64,
    /// In a dry run, how many more compaction will remove because later ones have their keys.
    pub records_compacted: u64,
    /// In a dry run on a large topic, how many that count left out. Compaction may remove any of them.
    pub records_unexamined: u64,
}

/// A topic and what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDescription {
    /// The topic.
    pub topic: Topic,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionState>,
}

/// What a partition holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionState {
    /// The partition.
    pub partition: u32,
    /// The oldest retained offset.
    pub start_offset: Offset,
    /// The end of what can be read, open transactions included.
    pub end_offset: Offset,
    /// The last stable offset, where committed reads end: the start of the oldest open transaction,
    /// or else the end.
    pub stable_offset: Offset,
    /// The transactional id of that oldest open transaction, if there is one.
    pub held_by: Option<String>,
    /// How many records a committed read returns.
    pub records: u64,
    /// The size of its segments.
    pub bytes: u64,
    /// How many segments it has.
    pub segments: u64,
    /// The id of the node that leads it, if one does. A broker on its own is node 1.
    pub leader: Option<u32>,
    /// The ids of the nodes that have a copy.
    pub replicas: Vec<u32>,
    /// Those of them whose copy has every committed record.
    pub in_sync: Vec<u32>,
    /// Why the figures are missing, if the partition is out of service.
    pub error: Option<Error>,
}

impl Admin {
    /// Makes a topic.
    pub async fn create_topic(&self, topic: impl Into<NewTopic>) -> Result<CreatedTopic> {
        let request = topic.into().0;
        // If a node fails before it has answered, such a request can be made again on another.
        let may_repeat = request.if_not_exists && self.client.is_clustered();
        let reply = match may_repeat {
            true => call!(self.client, Overwrites, admin.create_topic(request)).await?,
            false => call!(self.client, Writes, admin.create_topic(request)).await?,
        };
        Ok(CreatedTopic { topic: Topic::from_wire(reply.topic)?, created: reply.created })
    }

    /// Lists the topics, by name.
    pub async fn list_topics(&self) -> Result<Vec<Topic>> {
        let request = v1::ListTopicsRequest {};
        let reply = call!(self.client, Reads, admin.list_topics(request)).await?;
        reply.topics.into_iter().map(Some).map(Topic::from_wire).collect()
    }

    /// Returns a topic's settings. This is cheaper than [`Admin::describe_topic`].
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        let request = v1::GetTopicRequest { name: name.into() };
        let reply = call!(self.client, Reads, admin.get_topic(request)).await?;
        Topic::from_wire(reply.topic)
    }

    /// Returns a topic's settings, and what each partition holds.
    pub async fn describe_topic(&self, name: &str) -> Result<TopicDescription> {
        let request = v1::DescribeTopicRequest { name: name.into() };
        let reply = call!(self.client, Reads, admin.describe_topic(request)).await?;
        let partitions = reply.partitions.into_iter().map(|state| PartitionState {
            partition: state.partition,
            start_offset: Offset(state.start_offset),
            end_offset: Offset(state.end_offset),
            stable_offset: Offset(state.stable_offset),
            held_by: Some(state.held_by).filter(|id| !id.is_empty()),
            records: state.records,
            bytes: state.bytes,
            segments: state.segments,
            leader: state.leader,
            replicas: state.replicas,
            in_sync: state.in_sync,
            error: state.error.map(Error::from),
        });
        let topic = Topic::from_wire(reply.topic)?;
        Ok(TopicDescription { topic, partitions: partitions.collect() })
    }

    /// Changes a topic's settings and adds partitions.
    pub async fn alter_topic(&self, name: &str, change: TopicChange) -> Result<AlteredTopic> {
        let request = v1::AlterTopicRequest { name: name.into(), ..change.0 };
        let reply = call!(self.client, Writes, admin.alter_topic(request)).await?;
        let topic = Topic::from_wire(reply.topic)?;
        Ok(AlteredTopic {
            topic,
            records_removed: reply.records_removed,
            records_compacted: reply.records_compacted,
            records_unexamined: reply.records_unexamined,
        })
    }

    /// Deletes a topic, with its records and every group's bookmarks on it.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request = v1::DeleteTopicRequest { name: name.into() };
        call!(self.client, Writes, admin.delete_topic(request)).await.map(drop)
    }
}
