//! Telling a task which of many partitions have changed, so that an idle partition costs it nothing.

use std::collections::BTreeSet;

use event_listener::Event;
use parking_lot::Mutex;

use crate::log::LogId;
use crate::partition::Watermarks;

/// The logs that one task has yet to look at. It holds each log at most once.
#[derive(Default)]
pub struct ChangedLogs {
    logs: Mutex<BTreeSet<LogId>>,
    added: Event,
}

/// The kind of change that adds a log to a [`ChangedLogs`].
#[derive(Clone, Copy)]
pub enum Interest {
    Written,
    Durable,
    Anything,
}

impl Interest {
    pub(super) fn covers(self, before: &Watermarks, now: &Watermarks) -> bool {
        match self {
            Interest::Written => before.written != now.written,
            Interest::Durable => before.durable != now.durable,
            Interest::Anything => true,
        }
    }
}

impl ChangedLogs {
    pub fn add(&self, log: LogId) {
        if self.logs.lock().insert(log) {
            self.added.notify(1);
        }
    }

    pub fn take(&self) -> BTreeSet<LogId> {
        std::mem::take(&mut self.logs.lock())
    }

    /// Waits until there is a log to take.
    pub async fn wait(&self) {
        while self.logs.lock().is_empty() {
            let added = self.added.listen();
            if self.logs.lock().is_empty() {
                added.await;
            }
        }
    }
}
