//! A job's own topics. Each step has two, with a partition for each shard.
//!
//! | Topic | Holds |
//! |---|---|
//! | `GROUP.STEP.stream-shuffle` | Parcels on their way to a shard. They are trimmed once read |
//! | `GROUP.STEP.stream-state` | The changelog, compacted, and under the key `settings` what it was made with |

use crate::{Admin, Client, Error, ErrorKind, NewRecord, NewTopic, Result};

const SHUFFLE: &str = ".stream-shuffle";
const STATE: &str = ".stream-state";
pub const SETTINGS_KEY: &[u8] = b"settings";
/// Rises if parcels or changelogs are ever laid out in a way that an earlier release cannot read.
const FORMAT: u32 = 1;
/// Small segments let a trim or a compaction free the disk soon.
const SEGMENT: &str = "64MiB";

pub struct StepTopics {
    pub shuffle: String,
    pub state: String,
    pub shards: u32,
    /// What the state is made with, in words.
    settings: String,
}

impl StepTopics {
    /// Makes the topics with `shards` partitions, or else checks that they were made with these settings.
    pub async fn open(
        client: &Client,
        group: &str,
        step: &str,
        shards: u32,
        settings: &str,
    ) -> Result<StepTopics> {
        let (shuffle, state) =
            (format!("{group}.{step}{SHUFFLE}"), format!("{group}.{step}{STATE}"));
        let new = |name: &str, shards| {
            let topic = NewTopic::new(name).partitions(shards).if_not_exists(true);
            topic
                .set("retention.ms", "-1")
                .set("retention.bytes", "-1")
                .set("segment.bytes", SEGMENT)
        };
        let shards =
            make(client, new(&state, shards).set("cleanup.policy", "compact"), &state).await?;
        let found =
            make(client, new(&shuffle, shards).set("cleanup.policy", "delete"), &shuffle).await?;
        let settings = format!("{settings} (shards {shards}, format {FORMAT})");
        let topics = StepTopics { shuffle, state, shards, settings };
        if found != shards {
            return Err(
                topics.unusable(group, "it and its shuffle topic differ in their partitions")
            );
        }
        match client.get(&topics.state, SETTINGS_KEY).await? {
            Some(record) => topics.check(group, record.value())?,
            None => {
                let (producer, record) =
                    (client.producer(), NewRecord::new(&topics.state).partition(0));
                producer.send(record.key(SETTINGS_KEY).value(&topics.settings)).await?;
                producer.close().await?;
            }
        }
        Ok(topics)
    }

    pub fn check(&self, group: &str, stored: Option<&[u8]>) -> Result<()> {
        let stored = String::from_utf8_lossy(stored.unwrap_or_default());
        if stored == self.settings {
            return Ok(());
        }
        Err(ErrorKind::StateMismatch.because(format!(
            "the state of group {group:?} was made with other settings: it has {stored}, and this job has {}; \
             go back to those, use another group, or begin again with `tidelog group reset {group}`",
            self.settings
        )))
    }

    pub fn unusable(&self, group: &str, why: impl std::fmt::Display) -> Error {
        ErrorKind::StateMismatch.because(format!(
            "cannot use the state in topic {:?}: {why}; begin again with `tidelog group reset {group}`",
            self.state
        ))
    }
}

/// Makes a topic unless it is there, and tells its partitions. Once it is, that needs no right to make one.
pub async fn make(client: &Client, topic: NewTopic, name: &str) -> Result<u32> {
    match client.admin().topic(name).await {
        Err(error) if error.kind() == ErrorKind::TopicNotFound => {
            Ok(client.admin().create_topic(topic).await?.topic.partitions)
        }
        found => Ok(found?.partitions),
    }
}

impl Admin {
    /// The topics in which a [stream job](crate::stream) of this group keeps its state. To have the job begin
    /// again, [delete the group](Admin::delete_group) and then these, as `tidelog group reset` does.
    pub async fn job_topics(&self, group: &str) -> Result<Vec<String>> {
        let names = self.list_topics().await?.into_iter().map(|topic| topic.name);
        Ok(names.filter(|name| group_of(name) == Some(group)).collect())
    }
}

fn group_of(topic: &str) -> Option<&str> {
    let rest = topic.strip_suffix(SHUFFLE).or_else(|| topic.strip_suffix(STATE))?;
    rest.rsplit_once('.').map(|(group, _step)| group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_belongs_to_one_group_even_if_names_have_dots() {
        assert_eq!(group_of("a.b.hourly.stream-state"), Some("a.b"));
        assert_eq!(group_of("a.hourly.stream-shuffle"), Some("a"));
        assert_eq!(group_of("a.hourly.state"), None);
        assert_eq!(group_of("a.stream-state"), None);
    }
}
