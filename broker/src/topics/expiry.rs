//! Changing a topic's TTL without bringing back records that have expired.
//!
//! Expiry hides records at once, but the new start reaches the disk only with the next checkpoint.
//! After a crash, the start is worked out again from the TTL. So before a longer TTL is stored, each
//! partition's start has to be in the checkpoint, and it must not move again until that TTL is in force.

use std::sync::Arc;
use std::time::Duration;

use tidelog_config::TopicSettings;
use tidelog_protocol::Result;
use tidelog_storage::folder::Replica;
use tokio::sync::MutexGuard;

use super::Topics;
use crate::commit::sync_segments;
use crate::partitions::Topic;

/// No record of the topic expires while this lives.
pub(super) struct StoppedExpiry<'a> {
    replicas: &'a [Arc<Replica>],
    _one_at_a_time: MutexGuard<'a, ()>,
}

impl Drop for StoppedExpiry<'_> {
    fn drop(&mut self) {
        self.replicas.iter().for_each(|replica| replica.resume_expiry());
    }
}

fn lifetime(settings: &TopicSettings) -> Duration {
    settings.ttl.filter(|_| !settings.paused).unwrap_or(Duration::MAX)
}

impl Topics {
    /// Makes the expiry so far durable, before the topic goes over to the `new` settings.
    pub(super) async fn stop_expiry<'a>(
        &'a self,
        topic: &'a Topic,
        new: &TopicSettings,
    ) -> Result<StoppedExpiry<'a>> {
        let _one_at_a_time = self.altering.lock().await;
        let stopped = StoppedExpiry { replicas: &topic.replicas, _one_at_a_time };
        let is_longer = lifetime(new) > lifetime(&self.partitions.settings_in_force(&topic.def));
        topic.replicas.iter().try_for_each(|replica| replica.stop_expiry())?;
        // The checkpoint records no start past what is synced. A partition that is being recovered
        // cannot be synced, so it makes a change to a longer TTL fail.
        let mut to_sync = topic.replicas.clone();
        to_sync.retain(|replica| {
            replica.watermarks().serving
                || (is_longer && replica.with_partition(|it| it.needs_recovery()))
        });
        sync_segments(&self.partitions.storage, &to_sync).await?;
        self.partitions.storage.checkpoint(&topic.replicas)?;
        Ok(stopped)
    }
}
