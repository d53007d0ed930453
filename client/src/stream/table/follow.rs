//! Keeps a table up to date, in rounds. Each round looks up where the topic ends, and reads that
//! far.
//!
//! If the consumer finds that compaction has purged a tombstone that it had not read, the table is rebuilt.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tidelog_streams::table::{Rows, SharedRows, Version};
use tokio::time::{Instant, timeout_at};

use crate::backoff::Backoff;
use crate::stream::decode::{self, Decode};
use crate::{Client, Consumer, ErrorKind, Missed, Position, Record, Reset, Result, Retry};

const ROUND: Duration = Duration::from_secs(1);
/// How often to check whether the consumer has reached an end that follows a gap, where no record
/// wakes it.
const POSITION_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// [`TableBuilder`](super::TableBuilder) says what each option means.
pub struct TableOptions<V> {
    pub topic: String,
    pub decode: Decode<V>,
    pub skips: bool,
    pub max_bytes: u64,
}

pub struct Follower<V> {
    client: Client,
    options: Arc<TableOptions<V>>,
    pub rows: SharedRows<V>,
    consumer: Consumer,
    has_missed_tombstone: Arc<AtomicBool>,
}

impl<V: Send + Sync + 'static> Follower<V> {
    /// Reads the topic from its start to its present end.
    pub async fn load(client: Client, options: Arc<TableOptions<V>>) -> Result<Follower<V>> {
        let topic = &*options.topic;
        if !client.admin().topic(topic).await?.compacted {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "topic {topic:?} is not compacted, so it is no table; make it with `--compact`"
            )));
        }
        let has_missed_tombstone = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_missed_tombstone);
        let note = move |it: Missed| _ = flag.fetch_or(it.only_tombstones, Ordering::Relaxed);
        let consumer = client.consumer().subscribe(topic).reset(Reset::ToStart).on_missed(note);
        let consumer = consumer.refresh_interval(ROUND).build().await?;
        let rows = Arc::new(RwLock::new(Ok(Rows::default())));
        let mut follower = Follower { client, options, rows, consumer, has_missed_tombstone };
        follower.catch_up().await.map(|()| follower)
    }

    pub async fn run(mut self) {
        let (mut backoff, mut must_rebuild) = (Backoff::default(), false);
        loop {
            let outcome = if must_rebuild {
                self.rebuild().await.map(|()| false)
            } else {
                self.round().await
            };
            match outcome {
                Ok(may_have_missed) => {
                    (must_rebuild, backoff) = (may_have_missed, Backoff::default())
                }
                Err(error) if error.retry() != Retry::Never => {
                    // A failure that is not transient may have stopped a partition.
                    must_rebuild |= error.retry() != Retry::Safe;
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                // The topic may have been made again, or have lost records to a power cut.
                Err(error) if !must_rebuild && is_discontinuity(error.kind()) => {
                    must_rebuild = true
                }
                Err(error) => return *self.rows.write() = Err(error),
            }
        }
    }

    /// Reads for one round. Returns true if a tombstone may have been missed.
    async fn round(&mut self) -> Result<bool> {
        self.read(ROUND).await?;
        self.catch_up().await?;
        Ok(self.has_missed_tombstone.load(Ordering::Relaxed))
    }

    async fn rebuild(&mut self) -> Result<()> {
        let mut fresh = Follower::load(self.client.clone(), Arc::clone(&self.options)).await?;
        // The table's views share the lock in `self.rows`, so that lock has to stay in use. Put the
        // new rows behind it, and then give it to `fresh`. The old rows are dropped with `self`.
        std::mem::swap(&mut *self.rows.write(), &mut *fresh.rows.write());
        std::mem::swap(&mut self.rows, &mut fresh.rows);
        *self = fresh;
        Ok(())
    }

    /// Reads to the present end.
    async fn catch_up(&mut self) -> Result<()> {
        let topic = self.options.topic.clone();
        let ends = self.client.admin().list_offsets(&topic, &[], Position::End).await?;
        for end in &ends {
            while self.consumer.position(&topic, end.partition).is_none_or(|at| at < end.offset) {
                self.read(POSITION_CHECK_INTERVAL).await?;
            }
        }
        if let Ok(rows) = &mut *self.rows.write() {
            rows.sweep(ends.iter().map(|end| end.start_offset).collect());
        }
        Ok(())
    }

    async fn read(&mut self, span: Duration) -> Result<()> {
        let until = Instant::now() + span;
        while Instant::now() < until
            && let Ok(record) = timeout_at(until, self.consumer.next()).await
        {
            let topic = &self.options.topic;
            let gone = || ErrorKind::TopicNotFound.because(format!("topic {topic:?} is gone"));
            let mut record = Some(record.ok_or_else(gone)??);
            while let Some(it) = record {
                self.apply(&it)?;
                record = self.consumer.next_buffered_unchecked();
            }
        }
        Ok(())
    }

    fn apply(&mut self, record: &Record) -> Result<()> {
        // A record without a key dates from before the topic was compacted.
        let Some(key) = record.key() else { return Ok(()) };
        let options = &*self.options;
        let value = record.value().map(|_| (options.decode)(record)).transpose();
        let value = value.or_else(|why| {
            if options.skips { Ok(None) } else { Err(decode::undecodable(record, why)) }
        });
        let mut rows = self.rows.write();
        let rows = rows.as_mut().expect("nothing is read after a failure");
        let (append_time, partition, offset) =
            (record.append_time(), record.partition(), record.offset());
        let stored_bytes = record.value().map_or(0, <[u8]>::len);
        rows.apply(key, value, stored_bytes, Version { append_time, partition, offset });
        if rows.bytes() > options.max_bytes {
            return Err(ErrorKind::LimitReached.because(format!(
                "the table of topic {:?} has more than {} bytes; raise `max_bytes`, or look keys up in the broker",
                options.topic, options.max_bytes
            )));
        }
        Ok(())
    }
}

/// The task can also end by a panic in `decode`, or with its runtime. Readers must then get an
/// error instead of stale rows.
impl<V> Drop for Follower<V> {
    fn drop(&mut self) {
        let mut rows = self.rows.write();
        if rows.is_ok() {
            let why =
                format!("the task that kept the table of topic {:?} has ended", self.options.topic);
            *rows = Err(ErrorKind::JobFailed.because(why));
        }
    }
}

fn is_discontinuity(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::TopicNotFound | ErrorKind::OffsetOutOfRange { .. })
}
