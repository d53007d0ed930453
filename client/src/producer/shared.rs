//! What a producer shares with its two background tasks, which send batches and refresh topics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::buffer::Buffer;
use super::options::Options;
use crate::router::Router;
use crate::{Client, Result};

/// An upper bound on the size of a request without its batch.
const ENVELOPE_BYTES: u64 = 512;

#[derive(Debug)]
pub(super) struct Shared {
    pub client: Client,
    pub router: Router,
    pub options: Options,
    pub buffer: Mutex<Buffer>,
    /// Wakes the sender task.
    pub work: Notify,
    /// Wakes the callers that wait for room in the buffer or for a flush.
    pub completed: Notify,
    pub dropped: AtomicBool,
}

impl Shared {
    /// Whether the producer has been dropped and every batch has its result.
    pub fn is_finished(&self) -> bool {
        self.dropped.load(Ordering::Acquire) && self.buffer.lock().is_empty()
    }

    /// Makes a change that completes batches, and wakes the callers that wait for that.
    pub fn complete(&self, change: impl FnOnce(&mut Buffer)) {
        change(&mut self.buffer.lock());
        self.completed.notify_waiters();
    }

    pub async fn look_up(&self, name: &str, wanted: bool) -> Result<()> {
        let topic = self.client.admin().topic(name).await?;
        self.router.prepare(name).await;
        let broker = self.client.info();
        let limit_bytes = (topic.max_batch_bytes)
            .min(broker.max_request_bytes.saturating_sub(ENVELOPE_BYTES))
            .min(broker.max_decompressed_bytes);
        let limit_bytes = limit_bytes.try_into().unwrap_or(usize::MAX);
        self.buffer.lock().update_topic(topic, limit_bytes, wanted);
        Ok(())
    }

    pub async fn refresh_topics(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.options.refresh_interval).await;
            let topics = self.buffer.lock().topics_to_refresh();
            for topic in topics {
                // If the topic or the broker has gone, the next batch fails and says so.
                let _ = self.look_up(&topic.name, false).await;
            }
        }
    }
}
