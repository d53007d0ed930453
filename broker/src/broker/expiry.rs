//! Changing a topic's TTL without bringing back what has expired.
//!
//! Expiry moves a partition's start in memory at once, and on disk only with the next checkpoint.
//! After a crash, the start is worked out again from the TTL. So before a longer TTL is stored, the
//! starts have to be durable, and they must not move again until it is in force.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use tidelog_config::TopicSettings;
use tidelog_protocol::Result;

use super::{Broker, Topic};
use tidelog_storage::folder::Replica;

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

impl Broker {
    /// Makes what has expired durable, before the topic goes over to the `new` settings.
    pub(super) fn stop_expiry<'a>(
        &'a self,
        topic: &'a Topic,
        new: &TopicSettings,
    ) -> Result<StoppedExpiry<'a>> {
        let stopped =
            StoppedExpiry { replicas: &topic.replicas, _one_at_a_time: self.altering.lock() };
        let is_longer = lifetime(new) > lifetime(&self.in_force(&topic.def));
        for replica in &topic.replicas {
            replica.stop_expiry()?;
            // The checkpoint takes no start that is past the durable end. So a longer TTL has to wait
            // for any partition that is being recovered.
            if replica.watermarks().serving || (is_longer && replica.with(|it| it.needs_recovery()))
            {
                replica.sync()?;
            }
        }
        self.storage.checkpoint(&topic.replicas)?;
        Ok(stopped)
    }
}
