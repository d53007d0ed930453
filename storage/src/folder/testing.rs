//! What the tests of the crates above this one need in order to drive and watch the storage.

use std::sync::Arc;

use tidelog_protocol::Offset;

use super::{Replica, Storage};

impl Storage {
    /// Makes `replica` durable up to `end` on this thread, for tests that choose which syncs happen.
    /// Its watermarks tell whether that worked.
    pub fn settle(&self, replica: &Arc<Replica>, end: Offset) {
        if self.syncer.journal.offer(replica) {
            self.syncer.write_journal();
        }
        if replica.watermarks().durable < end {
            let _ = replica.sync();
        }
    }
}

impl Replica {
    /// How many futures wait for a change of the watermarks.
    pub fn waiters(&self) -> usize {
        self.changed.total_listeners()
    }
}
