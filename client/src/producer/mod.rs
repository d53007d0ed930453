//! Writing records.
//!
//! Senders encode records into a shared [`Buffer`], whose batches then wait in an outbox until they
//! are stored or given up. Those two hold the logic and do no I/O. One task, the [`Driver`], carries
//! batches to the broker, and another keeps the topics fresh.

mod buffer;
mod delivery;
mod driver;
mod lane;
mod link;
mod options;
mod outbox;
mod queue;
mod record;
mod route;
mod survival;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tidelog_proto::v1;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

pub use delivery::{Delivered, Delivery, Tally};
pub use options::{Acks, ProducerBuilder};
pub use record::NewRecord;

use crate::{Client, Error, Result};
use buffer::{Buffer, Push};
use driver::Driver;
use options::Options;

/// More than a request needs besides its batch.
const ENVELOPE_BYTES: u64 = 512;
/// A sender that is ahead of the broker waits this long for an answer before it fills another batch.
/// Batches then leave while they are in the CPU's cache, and the buffer is left for real delays.
const MAX_PAUSE: Duration = Duration::from_millis(5);

/// Sends records to any number of topics, in batches, and in order within each partition.
///
/// ```no_run
/// # async fn example() -> tidelog_client::Result<()> {
/// use tidelog_client::{Client, NewRecord};
///
/// let producer = Client::connect("127.0.0.1:7470").await?.producer();
/// producer.send(NewRecord::new("orders").key("alice").value("two teas")).await?;
/// let delivery = producer.send(NewRecord::new("orders").key("bob").value("a scone")).await?;
/// println!("stored at offset {}", delivery.await?.offset);
/// producer.close().await
/// # }
/// ```
///
/// It rides out a lost connection or a restart of the broker by sending batches again, and the
/// broker stores each once. If it has to give a batch up, those waiting behind it for the same
/// partition fail too, and later records start afresh.
///
/// Tasks can share it in an `Arc`. A dropped producer goes on sending what it holds, but only
/// [`Producer::close`] waits for that.
#[derive(Debug)]
pub struct Producer {
    shared: Arc<Shared>,
    refresher: AbortHandle,
}

#[derive(Debug)]
struct Shared {
    client: Client,
    options: Options,
    buffer: Mutex<Buffer>,
    /// Wakes the driver.
    work: Notify,
    /// Wakes those who wait for room or for a flush.
    settled: Notify,
    dropped: AtomicBool,
}

impl Producer {
    fn start(client: Client, options: Options) -> Producer {
        let shared = Arc::new(Shared {
            client: client.with_timeout(options.delivery_timeout),
            options,
            buffer: Mutex::new(Buffer::new(options)),
            work: Notify::new(),
            settled: Notify::new(),
            dropped: AtomicBool::new(false),
        });
        tokio::spawn(Driver::new(Arc::clone(&shared)).run());
        let refresher = tokio::spawn(Arc::clone(&shared).refresh_topics()).abort_handle();
        Producer { shared, refresher }
    }

    /// Adds `record` to its partition's batch, and returns its future result. It waits only when
    /// it is ahead of the broker, and to look up a topic on first use. If it fails or is cancelled, the
    /// record has not been taken.
    ///
    /// # Errors
    /// The topic or partition does not exist, the record is too large for the topic, or it has no
    /// key and the topic is compacted. None of these affects other records.
    pub async fn send(&self, record: NewRecord<'_>) -> Result<Delivery> {
        let shared = &*self.shared;
        let time = record.event_time.unwrap_or_else(|| SystemTime::now().into());
        let mut looked_up = false;
        let mut room = None;
        loop {
            let push = shared.buffer.lock().push(&record, time, Instant::now);
            match push {
                Push::Accepted { delivery, wake } => {
                    if wake {
                        shared.work.notify_one();
                    }
                    return Ok(delivery);
                }
                Push::BatchFull { is_ahead: true } => {
                    let settled = shared.settled.notified();
                    shared.work.notify_one();
                    let _ = Box::pin(tokio::time::timeout(MAX_PAUSE, settled)).await;
                }
                Push::BatchFull { is_ahead: false } => {
                    shared.work.notify_one();
                    // A sender that never has to wait would keep the driver off this thread.
                    tokio::task::yield_now().await;
                }
                // Listen first and look again, or room made in between would go unnoticed.
                Push::BufferFull => match room.take() {
                    None => room = Some(Box::pin(shared.settled.notified())),
                    Some(room) => {
                        shared.work.notify_one();
                        room.await;
                    }
                },
                Push::Stopped(error) => return Err(error),
                Push::Unsuitable(error) if looked_up => return Err(error),
                // What does not suit the topic as it was may suit it as it is.
                Push::UnknownTopic | Push::Unsuitable(_) => {
                    Box::pin(shared.look_up(record.topic, true)).await?;
                    looked_up = true;
                }
            }
        }
    }

    /// Waits until every record sent before it has been answered.
    ///
    /// # Errors
    /// The first failure of any record since the last flush, or
    /// [`RecordsLost`](crate::ErrorKind::RecordsLost) if the broker turns out to have lost records
    /// that it had acknowledged. [`Producer::tally`] then tells how many were stored.
    pub async fn flush(&self) -> Result<()> {
        let flush = self.shared.buffer.lock().begin_flush();
        self.shared.work.notify_one();
        loop {
            let settled = self.shared.settled.notified();
            if let Some(result) = self.shared.buffer.lock().finish_flush(&flush) {
                return result;
            }
            settled.await;
        }
    }

    /// What has become of the records so far. After a flush, even a failed one, none is pending.
    pub fn tally(&self) -> Tally {
        self.shared.buffer.lock().tally()
    }

    /// Flushes, and lets go of the connection.
    pub async fn close(self) -> Result<()> {
        self.flush_last().await
    }

    /// Its calls wait for as long as its batches do.
    pub(crate) fn client(&self) -> &Client {
        &self.shared.client
    }

    /// Starts afresh in `transaction`. No record may be pending.
    pub(crate) fn enter(&self, transaction: v1::Transaction) {
        self.shared.buffer.lock().enter(transaction);
    }

    /// Like [`Producer::flush`], for when no more records will come.
    pub(crate) async fn flush_last(&self) -> Result<()> {
        self.shared.buffer.lock().close_all();
        self.flush().await
    }

    /// Fails the records that have not left yet.
    pub(crate) fn withdraw(&self, why: Error) {
        self.shared.settle(|buffer| buffer.report(why));
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.refresher.abort();
        self.shared.buffer.lock().ripen_all();
        self.shared.dropped.store(true, Ordering::Release);
        self.shared.work.notify_one();
    }
}

impl Shared {
    /// Whether there is nothing to send, and never will be.
    fn is_finished(&self) -> bool {
        self.dropped.load(Ordering::Acquire) && self.buffer.lock().is_empty()
    }

    /// Makes a change that settles batches, and tells those who wait for that.
    fn settle(&self, change: impl FnOnce(&mut Buffer)) {
        change(&mut self.buffer.lock());
        self.settled.notify_waiters();
    }

    async fn look_up(&self, name: &str, wanted: bool) -> Result<()> {
        let topic = self.client.admin().topic(name).await?;
        let broker = self.client.info();
        let limit_bytes = (topic.max_batch_bytes)
            .min(broker.max_request_bytes.saturating_sub(ENVELOPE_BYTES))
            .min(broker.max_decompressed_bytes);
        self.buffer.lock().learn(topic, limit_bytes.try_into().unwrap_or(usize::MAX), wanted);
        Ok(())
    }

    async fn refresh_topics(self: Arc<Self>) {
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
