//! Waiting until a queue may have something to deliver.
//!
//! Of a queue's idle workers, only the first in line watches its partitions. So a new record wakes one
//! worker and not all of them, and that one's successor takes over the same waits.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tidelog_coordinator::queue::{DEAD_LETTERS, Queue, QueueDef, Queues as State};
use tidelog_protocol::{Isolation, Offset, Result};

use super::Queues;
use crate::threads;

/// What wakes no watcher, such as a topic's new partition, is noticed after this long.
const MAX_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Watcher {
    /// Each ends, with its partition's number, once that partition may have records past the cursor.
    waits: FuturesUnordered<BoxFuture<'static, u32>>,
    watched: BTreeSet<u32>,
}

/// What a watcher has to wait for.
struct Outlook {
    time: Duration,
    /// The partitions that need a new wait, each with its cursor's offset and epoch.
    cursors: Vec<(u32, Offset, u64)>,
}

impl Queues {
    pub(super) fn can_take_more(&self, state: &State, queue: &Queue) -> bool {
        let max_tracked = self.partitions.settings.limits.queue_records;
        state.spare_records(queue, max_tracked) > 0 && queue.spare_leases() > 0
    }

    /// Ends once a dispatch is worth trying. This runs on one of tokio's workers, and is safe to cancel.
    pub async fn wait_for_work(self: &Arc<Self>, number: u64, def: &QueueDef) -> Result<()> {
        let runtime = self.runtime(number);
        let mut watcher = runtime.watcher.lock().await;
        let (this, topic, changed) = (self.clone(), self.topic_of(def)?, runtime.changed.listen());
        let unwatched = (0..topic.def.partitions()).filter(|it| !watcher.watched.contains(it));
        let unwatched = Vec::from_iter(unwatched);
        let Outlook { time, cursors } =
            threads::run(move || this.outlook(number, unwatched)).await?;
        for (partition, offset, epoch) in cursors {
            let readable = topic.readable_on_leader(partition, offset, epoch, Isolation::Committed);
            watcher.waits.push(readable.map(move |()| partition).boxed());
            watcher.watched.insert(partition);
        }
        tokio::select! {
            Some(partition) = watcher.waits.next() => {
                watcher.watched.remove(&partition);
                // The others that have ended are covered by the same dispatch.
                while let Some(Some(other)) = watcher.waits.next().now_or_never() {
                    watcher.watched.remove(&other);
                }
            }
            () = changed => {}
            () = tokio::time::sleep(time) => {}
        }
        Ok(())
    }

    fn outlook(&self, number: u64, partitions: Vec<u32>) -> Result<Outlook> {
        self.peek(number, |state, queue| {
            let (now, can_take_more) = (self.now(), self.can_take_more(state, queue));
            let redrive = queue.cursor(DEAD_LETTERS);
            let is_redriving =
                redrive.next < redrive.until && self.source(queue, DEAD_LETTERS).is_some();
            let due_at = if is_redriving && can_take_more { Some(now) } else { queue.first_due() };
            let due_at = due_at.filter(|_| queue.spare_leases() > 0);
            let cursors = partitions.into_iter().filter(|_| can_take_more).map(|partition| {
                let cursor = queue.cursor(partition);
                (partition, Offset(cursor.next), cursor.epoch)
            });
            let time = due_at.map_or(MAX_WAIT, |due_at| due_at.since(now).min(MAX_WAIT));
            Outlook { time, cursors: cursors.collect() }
        })
    }
}
