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

use super::storage::Slot;
use super::{Broker, Topic};

/// No record of the topic expires while this lives.
pub(super) struct StoppedExpiry<'a> {
    slots: &'a [Arc<Slot>],
    _one_at_a_time: MutexGuard<'a, ()>,
}

impl Drop for StoppedExpiry<'_> {
    fn drop(&mut self) {
        self.slots.iter().for_each(|slot| slot.resume_expiry());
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
        let stopped = StoppedExpiry { slots: &topic.slots, _one_at_a_time: self.altering.lock() };
        let is_longer = lifetime(new) > lifetime(&self.in_force(&topic.def));
        for slot in &topic.slots {
            slot.stop_expiry()?;
            // The checkpoint takes no start that is past the durable end. So a longer TTL has to wait
            // for any partition that is being recovered.
            if slot.watermarks().serving || (is_longer && slot.with(|it| it.needs_recovery())) {
                slot.sync()?;
            }
        }
        self.storage.checkpoint(&topic.slots)?;
        Ok(stopped)
    }
}
