//! A job's own topics. Each step has two, with a partition for each shard.
//!
//! | Topic | Holds |
//! |---|---|
//! | `GROUP.STEP.stream-shuffle` | Batches on their way to a shard. They are trimmed once read |
//! | `GROUP.STEP.stream-state` | The changelog, compacted, and under the key `settings` what it was made with, as JSON |

use tidelog_protocol::job_topics::{SHUFFLE_SUFFIX, STATE_SUFFIX, group_of};

use crate::{Admin, Client, Error, ErrorKind, NewRecord, NewTopic, Result, Topic};

pub const SETTINGS_KEY: &[u8] = b"settings";
/// Rises if shuffle batches or changelogs are ever laid out in a way that an earlier release cannot
/// read.
const FORMAT: u32 = 1;
/// Small segments let a trim or a compaction free the disk soon.
const SEGMENT: &str = "64MiB";

pub struct StepTopics {
    pub shuffle: String,
    pub state: String,
    pub shards: u32,
    pub max_batch_bytes: u64,
    /// What the state is made with, in words.
    settings: Vec<String>,
}

impl StepTopics {
    /// Makes the topics with `shards` partitions, or else checks that they were made with these settings.
    pub async fn open(
        client: &Client,
        group: &str,
        step: &str,
        shards: u32,
        mut settings: Vec<String>,
    ) -> Result<StepTopics> {
        let (shuffle, state) =
            (format!("{group}.{step}{SHUFFLE_SUFFIX}"), format!("{group}.{step}{STATE_SUFFIX}"));
        let new = |name: &str, shards| {
            let topic = NewTopic::new(name).partitions(shards).if_not_exists(true);
            topic
                .set("retention.ms", "-1")
                .set("retention.bytes", "-1")
                .set("segment.bytes", SEGMENT)
        };
        // A restore must take less time than a tombstone lives, whatever the broker's default is.
        let changelog =
            new(&state, shards).set("cleanup.policy", "compact").set("delete.retention.ms", "1d");
        let shards = make(client, changelog, &state).await?.partitions;
        let batches = new(&shuffle, shards).set("cleanup.policy", "delete");
        let Topic { partitions, max_batch_bytes, .. } = make(client, batches, &shuffle).await?;
        settings.extend([format!("{shards} shards"), format!("format {FORMAT}")]);
        let topics = StepTopics { shuffle, state, shards, max_batch_bytes, settings };
        if partitions != shards {
            return Err(
                topics.unusable(group, "it and its shuffle topic differ in their partitions")
            );
        }
        match client.get(&topics.state, SETTINGS_KEY).await? {
            Some(record) => topics.check(group, record.value())?,
            None => {
                let (producer, record) =
                    (client.producer(), NewRecord::new(&topics.state).partition(0));
                let json = serde_json::to_vec(&topics.settings).expect("text is JSON");
                producer.send(record.key(SETTINGS_KEY).value(&json)).await?;
                producer.close().await?;
            }
        }
        Ok(topics)
    }

    pub fn check(&self, group: &str, stored: Option<&[u8]>) -> Result<()> {
        let stored: Vec<String> =
            serde_json::from_slice(stored.unwrap_or_default()).unwrap_or_default();
        if stored == self.settings {
            return Ok(());
        }
        let only = |these: &[String], those: &[String]| {
            let only = Vec::from_iter(
                these.iter().filter(|it| !those.contains(it)).map(|it| format!("`{it}`")),
            );
            if only.is_empty() { "nothing like it".into() } else { only.join(" and ") }
        };
        Err(ErrorKind::StateMismatch.because(format!(
            "the state of group {group:?} was made with other settings: it has {}, and this job has {}; go \
             back to those, use another group, or begin again with `tidelog group reset {group}`",
            only(&stored, &self.settings),
            only(&self.settings, &stored)
        )))
    }

    pub fn unusable(&self, group: &str, why: impl std::fmt::Display) -> Error {
        ErrorKind::StateMismatch.because(format!(
            "cannot use the state in topic {:?}: {why}; begin again with `tidelog group reset {group}`",
            self.state
        ))
    }
}

/// Creates a topic unless it exists. It is looked up first, so that only the first run needs the
/// right to create it.
pub async fn make(client: &Client, topic: NewTopic, name: &str) -> Result<Topic> {
    match client.admin().topic(name).await {
        Err(error) if error.kind() == ErrorKind::TopicNotFound => {
            Ok(client.admin().create_topic(topic).await?.topic)
        }
        found => found,
    }
}

impl Admin {
    /// The topics in which a [stream job](crate::stream) of this group keeps its state. They are deleted
    /// with the group: [`reset_group`](Admin::reset_group) has the job begin again.
    pub async fn job_topics(&self, group: &str) -> Result<Vec<String>> {
        let names = self.list_topics().await?.into_iter().map(|topic| topic.name);
        Ok(names.filter(|name| group_of(name) == Some(group)).collect())
    }
}
