//! Making, changing and looking at queues.

use std::time::Duration;

use tidelog_proto::v1;

use crate::call::{call, required};
use crate::{Admin, Error, Position, Result};

/// A queue to make.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewQueue(v1::CreateQueueRequest);

impl NewQueue {
    /// A queue with the default settings, which begins at the start of `topic`.
    pub fn new(name: impl Into<String>, topic: impl Into<String>) -> NewQueue {
        NewQueue(v1::CreateQueueRequest {
            name: name.into(),
            topic: topic.into(),
            ..Default::default()
        })
    }

    /// Begins at this position in each partition.
    pub fn from(mut self, position: Position) -> NewQueue {
        self.0.from = Some(position.into());
        self
    }

    /// Whether one record of a key is delivered at a time, in the topic's order. This cannot be changed later.
    pub fn ordered_by_key(mut self, is_ordered: bool) -> NewQueue {
        self.0.ordered = is_ordered;
        self
    }

    /// Uses these settings in place of the defaults.
    pub fn settings(mut self, settings: QueueSettings) -> NewQueue {
        self.0.settings = Some(settings.0);
        self
    }
}

/// Some of a queue's settings. The others keep their values, or have their defaults.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct QueueSettings(v1::QueueSettings);

fn millis(duration: Duration) -> Option<u64> {
    Some(duration.as_millis().try_into().unwrap_or(u64::MAX))
}

impl QueueSettings {
    /// How long a worker has a job before it must renew. The default is 30 s.
    pub fn lease(mut self, lease: Duration) -> QueueSettings {
        self.0.lease_ms = millis(lease);
        self
    }

    /// How often a record is delivered before it becomes a dead letter. The default is 5.
    pub fn attempts(mut self, attempts: u32) -> QueueSettings {
        self.0.attempts = Some(attempts);
        self
    }

    /// The pause after the first failed attempt, which doubles with each further one. The default is 1 s.
    pub fn backoff(mut self, backoff: Duration) -> QueueSettings {
        self.0.backoff_ms = millis(backoff);
        self
    }

    /// Delivers only the records that this filter picks. An empty one picks all.
    pub fn filter(mut self, filter: impl Into<String>) -> QueueSettings {
        self.0.filter = Some(filter.into());
        self
    }
}

/// A queue's settings, and what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueDescription {
    /// Its name.
    pub name: String,
    /// The topic that it reads.
    pub topic: String,
    /// How long a worker has a job before it must renew.
    pub lease: Duration,
    /// How often a record is delivered before it becomes a dead letter.
    pub attempts: u32,
    /// The pause after the first failed attempt.
    pub backoff: Duration,
    /// Its filter, which is empty if it delivers every record.
    pub filter: String,
    /// Whether one record of a key is delivered at a time.
    pub is_ordered_by_key: bool,
    /// The records that are due. Far behind the queue's front, this includes those that it has yet to
    /// find delayed or filtered out.
    pub waiting: u64,
    /// The records that wait for their time, or for the pause after a failed attempt to end.
    pub delayed: u64,
    /// The records that workers have.
    pub in_flight: u64,
    /// The dead letters that have not been handed back.
    pub dead: u64,
    /// The records that have ever expired, or been removed from the topic, before they were handled.
    pub expired: u64,
    /// For how long the record that has waited longest has been due.
    pub oldest_age: Duration,
    /// Why the counts leave out a partition, or else why dead letters cannot be stored.
    pub error: Option<Error>,
}

impl QueueDescription {
    fn from_wire(queue: Option<v1::Queue>) -> Result<QueueDescription> {
        let queue = required(queue, "queue")?;
        let settings = required(queue.settings, "settings")?;
        Ok(QueueDescription {
            name: queue.name,
            topic: queue.topic,
            lease: Duration::from_millis(settings.lease_ms()),
            attempts: settings.attempts(),
            backoff: Duration::from_millis(settings.backoff_ms()),
            filter: settings.filter.unwrap_or_default(),
            is_ordered_by_key: queue.ordered,
            waiting: queue.waiting,
            delayed: queue.delayed,
            in_flight: queue.in_flight,
            dead: queue.dead,
            expired: queue.expired,
            oldest_age: Duration::from_millis(queue.oldest_age_ms),
            error: queue.error.map(Into::into),
        })
    }
}

impl Admin {
    /// Makes a queue, and the topic `dlq.NAME` for its dead letters.
    pub async fn create_queue(&self, NewQueue(request): NewQueue) -> Result<QueueDescription> {
        QueueDescription::from_wire(
            call!(self.client, Writes, queues.create_queue(request)).await?.queue,
        )
    }

    /// Lists the queues, by name.
    pub async fn list_queues(&self) -> Result<Vec<QueueDescription>> {
        let reply = call!(self.client, Reads, queues.list_queues(v1::ListQueuesRequest {})).await?;
        reply.queues.into_iter().map(Some).map(QueueDescription::from_wire).collect()
    }

    /// Returns a queue's settings, and counts its records.
    pub async fn describe_queue(&self, name: &str) -> Result<QueueDescription> {
        let request = v1::DescribeQueueRequest { name: name.into() };
        QueueDescription::from_wire(
            call!(self.client, Reads, queues.describe_queue(request)).await?.queue,
        )
    }

    /// Changes some of a queue's settings.
    pub async fn alter_queue(
        &self,
        name: &str,
        settings: QueueSettings,
    ) -> Result<QueueDescription> {
        let request = v1::AlterQueueRequest { name: name.into(), settings: Some(settings.0) };
        QueueDescription::from_wire(
            call!(self.client, Overwrites, queues.alter_queue(request)).await?.queue,
        )
    }

    /// Deletes a queue. Its topic and its dead letters stay.
    pub async fn delete_queue(&self, name: &str) -> Result<()> {
        let request = v1::DeleteQueueRequest { name: name.into() };
        call!(self.client, Writes, queues.delete_queue(request)).await.map(drop)
    }

    /// Has a queue deliver its dead letters again, and returns how many there are.
    pub async fn redrive_queue(&self, name: &str) -> Result<u64> {
        let request = v1::RedriveQueueRequest { name: name.into() };
        Ok(call!(self.client, Writes, queues.redrive_queue(request)).await?.records)
    }
}
