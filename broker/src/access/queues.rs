//! Queues. The rules for a group apply to the queue of the same name, as they do to Kafka's share groups.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidelog_coordinator::queue::{QueueChange, QueueDef, Settlement, dead_letter_topic};
use tidelog_protocol::{ErrorKind, Resource, Result, Retry, Right};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Access, Direction};
use crate::memory::PoolHandle;
use crate::queues::{Dispatched, Job, NewQueue, QueueStatus, Queues, Thoroughness, Wanted};

/// The most jobs that one call receives or settles.
const MAX_JOBS: usize = 1000;
/// How long a worker waits before it tries again to read a partition that has failed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// The jobs that one call has leased.
#[derive(Serialize, Deserialize)]
pub struct Received {
    pub topic: String,
    pub partition_count: u32,
    pub lease: Duration,
    pub jobs: Vec<Job>,
}

impl Access {
    fn queues(&self) -> &Queues {
        &self.broker().queues
    }

    /// A queue's number and definition, if the caller has these rights on it and on its topic.
    async fn queue(&self, name: &str, right: Right, on_topic: Right) -> Result<(u64, QueueDef)> {
        self.require(right, Resource::Group, name)?;
        let (number, def) = self.screen(self.queues().find(name).await)?;
        self.require(on_topic, Resource::Topic, &def.topic).map(|()| (number, def))
    }

    /// Makes the topic for the dead letters too. The queue writes there on the strength of its maker's right.
    pub async fn create_queue(&self, new: NewQueue) -> Result<QueueStatus> {
        self.require(Right::Admin, Resource::Group, &new.name)?;
        self.require(Right::Read, Resource::Topic, &new.topic)?;
        self.require(Right::Write, Resource::Topic, &dead_letter_topic(&new.name))?;
        let topic = self.topic(&new.topic, "")?;
        let (def, cursors) = self.screen(self.queues().plan(&new, &topic).await)?;
        self.create_topic(Queues::new_dead_letter_topic(&new.name), true).await?;
        let details = json!({ "queue": new.name, "topic": new.topic });
        self.audited("queue.create", details, self.queues().create(&def, &cursors).await)?;
        self.describe_queue(&new.name).await
    }

    pub async fn alter_queue(&self, name: &str, change: &QueueChange) -> Result<QueueStatus> {
        let (number, _) = self.queue(name, Right::Admin, Right::Read).await?;
        let QueueChange { lease, max_attempts, backoff, filter } = change;
        let [lease_ms, backoff_ms] = [lease, backoff].map(|it| it.map(|it| it.as_millis() as u64));
        let details = json!({
            "queue": name,
            "lease_ms": lease_ms,
            "attempts": max_attempts,
            "backoff_ms": backoff_ms,
            "new_filter": filter.is_some(),
        });
        self.audited("queue.alter", details, self.queues().alter(number, change).await)?;
        self.describe_queue(name).await
    }

    /// The queue's topic and its dead letters stay.
    pub async fn delete_queue(&self, name: &str) -> Result<()> {
        self.queue(name, Right::Delete, Right::Describe).await?;
        self.audited("queue.delete", json!({ "queue": name }), self.queues().delete(name).await)
    }

    /// Hands the dead letters back to the queue, and returns how many there are.
    pub async fn redrive_queue(&self, name: &str) -> Result<u64> {
        let (number, def) = self.queue(name, Right::Admin, Right::Read).await?;
        self.require(Right::Read, Resource::Topic, &dead_letter_topic(name))?;
        let redriven = self.queues().redrive(number, &def).await;
        self.audited("queue.redrive", json!({ "queue": name }), redriven)
    }

    pub async fn describe_queue(&self, name: &str) -> Result<QueueStatus> {
        let (number, _) = self.queue(name, Right::Describe, Right::Describe).await?;
        self.screen(self.queues().status(number, Thoroughness::Full).await)
    }

    /// The first `limit` of the queues that the caller may see, by name.
    pub async fn list_queues(&self, limit: usize) -> Result<Vec<QueueStatus>> {
        self.screen(self.check_login())?;
        let mut all = self.screen(self.queues().list().await)?;
        all.retain(|(_, it)| {
            self.sees(Resource::Group, &it.name) && self.sees(Resource::Topic, &it.topic)
        });
        let mut statuses = Vec::new();
        for (number, _) in all.into_iter().take(limit) {
            match self.queues().status(number, Thoroughness::Brief).await {
                Err(error) if error.kind() == ErrorKind::QueueNotFound => {}
                status => statuses.push(self.screen(status)?),
            }
        }
        Ok(statuses)
    }

    /// Returns whether each settlement has taken effect, once that is committed.
    pub async fn settle(&self, name: &str, settlements: &[Settlement]) -> Result<Vec<bool>> {
        let (number, _) = self.queue(name, Right::Read, Right::Read).await?;
        if settlements.len() > MAX_JOBS {
            let why =
                format!("one call settles at most {MAX_JOBS} jobs, not {}", settlements.len());
            return self.screen(Err(ErrorKind::LimitReached.because(why)));
        }
        self.screen(self.queues().settle(number, settlements).await)
    }

    /// Leases what can be delivered now, and counts it as fetched.
    pub(crate) async fn lease(
        &self,
        name: &str,
        wanted: Wanted,
    ) -> Result<(u64, QueueDef, Dispatched)> {
        let (number, def) = self.queue(name, Right::Read, Right::Read).await?;
        let wanted = Wanted { records: wanted.records.min(MAX_JOBS), ..wanted };
        let dispatched = self.screen(self.queues().dispatch(number, &def, wanted).await)?;
        if let Some(topic) = self.topic_by_id(def.topic_id()) {
            let bytes = dispatched.jobs.iter().map(|job| job.record.size()).sum();
            self.read(&topic)?.note_sent(dispatched.jobs.len() as u64, bytes);
        }
        Ok((number, def, dispatched))
    }

    /// Leases jobs, and waits for some until `deadline`, or until the broker has to `stop`. This runs on
    /// one of tokio's workers. `memory` pays for the records while they are gathered.
    pub async fn receive(
        &self,
        name: &str,
        wanted: Wanted,
        deadline: Instant,
        memory: &PoolHandle,
        stop: &CancellationToken,
    ) -> Result<Received> {
        loop {
            stop.run_until_cancelled(self.pace(Direction::Fetch)).await;
            let (permit, busy) = (memory.acquire(wanted.bytes).await, memory.busy());
            let own_name = name.to_owned();
            let leased =
                self.run_async(|access| async move { access.lease(&own_name, wanted).await });
            let (number, def, Dispatched { jobs, failure, has_more }) = leased.await?;
            drop((permit, busy));

            let partition_count =
                self.topic_by_id(def.topic_id()).map_or(0, |it| it.def.partitions());
            let received =
                Received { topic: def.topic.clone(), partition_count, lease: def.lease(), jobs };
            if !received.jobs.is_empty() {
                return Ok(received);
            }
            let has_failed = failure.is_some();
            self.screen(failure.filter(|it| it.retry() == Retry::Never).map_or(Ok(()), Err))?;
            let wait = async {
                if has_failed {
                    sleep(PAUSE_AFTER_FAILURE).await;
                } else if !has_more {
                    return self.broker().queues.wait_for_work(number, &def).await;
                }
                Ok(())
            };
            if stop.is_cancelled() || Instant::now() >= deadline {
                return Ok(received);
            }
            tokio::select! {
                outcome = wait => self.screen(outcome)?,
                () = sleep_until(deadline) => return Ok(received),
                () = stop.cancelled() => return Ok(received),
            }
        }
    }
}
