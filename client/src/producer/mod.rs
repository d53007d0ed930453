//! The producer.
//!
//! [`Producer::send`] encodes the record into its partition's open batch in the [`buffer`]. The
//! [`sender`] task takes the batches that are ready, compresses them and writes them to its
//! [`streams`]. They stay [`in_flight`], and are retried in order, until they are stored or fail for
//! good. The buffer and the in-flight batches hold all the logic and do no I/O.

mod buffer;
mod builder;
mod delivery;
mod in_flight;
mod loss;
mod options;
mod pipeline;
mod queue;
mod record;
mod sender;
mod shared;
mod streams;
#[cfg(test)]
mod tests;
mod topic_buffer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tidelog_proto::v1;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

pub use builder::ProducerBuilder;
pub use delivery::{Delivered, Delivery, Tally};
pub use options::Acks;
pub use record::NewRecord;

use crate::router::Router;
use crate::{Client, Error, Result};
use buffer::{Buffer, Push};
use options::Options;
use sender::Sender;
use shared::Shared;

/// A caller that is ahead of the broker waits up to this long for an answer before it fills another
/// batch. Batches are then sent while they are in the CPU's cache, and the buffer stays free for
/// real delays.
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
/// The producer survives a lost connection, a restart of the broker or a change of leader by
/// sending batches again, and the broker stores each batch once. If a batch fails for good, those
/// waiting behind it for the same partition fail too. Records that are sent later are not affected.
///
/// Tasks can share it in an `Arc`. A dropped producer goes on sending what it holds, but only
/// [`Producer::close`] waits for that.
#[derive(Debug)]
pub struct Producer {
    shared: Arc<Shared>,
    refresher: AbortHandle,
}

impl Producer {
    fn start(client: Client, options: Options) -> Producer {
        let shared = Arc::new(Shared {
            client: client.with_timeout(options.delivery_timeout),
            router: Router::new(&client),
            options,
            buffer: Mutex::new(Buffer::new(options)),
            work: Notify::new(),
            completed: Notify::new(),
            dropped: AtomicBool::new(false),
        });
        tokio::spawn(Sender::new(Arc::clone(&shared)).run());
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
                    let completed = shared.completed.notified();
                    shared.work.notify_one();
                    let _ = Box::pin(tokio::time::timeout(MAX_PAUSE, completed)).await;
                }
                Push::BatchFull { is_ahead: false } => {
                    shared.work.notify_one();
                    // A caller that never has to wait would keep the sender task from running on
                    // this thread.
                    tokio::task::yield_now().await;
                }
                // Register for the notification and then push again, or room freed in between would
                // be missed.
                Push::BufferFull => match room.take() {
                    None => room = Some(Box::pin(shared.completed.notified())),
                    Some(room) => {
                        shared.work.notify_one();
                        room.await;
                    }
                },
                Push::Stopped(error) => return Err(error),
                Push::Unsuitable(error) if looked_up => return Err(error),
                // The cached metadata may be out of date, so look the topic up before refusing the
                // record.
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
            let completed = self.shared.completed.notified();
            if let Some(result) = self.shared.buffer.lock().finish_flush(&flush) {
                return result;
            }
            completed.await;
        }
    }

    /// What has become of the records so far. After a flush, even a failed one, none is pending.
    pub fn tally(&self) -> Tally {
        self.shared.buffer.lock().tally()
    }

    /// Flushes, and closes the connection.
    pub async fn close(self) -> Result<()> {
        self.flush_last().await
    }

    /// Returns a client whose timeout is the delivery timeout.
    pub(crate) fn client(&self) -> &Client {
        &self.shared.client
    }

    /// Puts the following records into `transaction`. No record may be pending.
    pub(crate) fn begin_transaction(&self, transaction: v1::Transaction) {
        self.shared.buffer.lock().begin_transaction(transaction);
    }

    /// Like [`Producer::flush`], for when no more records will come.
    pub(crate) async fn flush_last(&self) -> Result<()> {
        self.shared.buffer.lock().close_all();
        self.flush().await
    }

    /// Fails the records that have not been sent yet.
    pub(crate) fn withdraw(&self, why: Error) {
        self.shared.complete(|buffer| buffer.report(why));
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.refresher.abort();
        self.shared.buffer.lock().end_linger();
        self.shared.dropped.store(true, Ordering::Release);
        self.shared.work.notify_one();
    }
}
