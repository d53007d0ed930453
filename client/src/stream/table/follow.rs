//! Keeps a table up to date, in rounds: each looks up where the topic ends, and reads that far.
//!
//! A tombstone stays for `delete.retention.ms` or longer. So if a round ends less than that after the last one
//! began, no tombstone can have come and gone unread. If it ends later, and has passed over a gap in the offsets, one
//! may have, and the table is rebuilt.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::RwLock;
use tokio::time::{Instant, timeout_at};

use super::{Rows, Shared, TableBuilder};
use crate::backoff::Backoff;
use crate::stream::codec;
use crate::{Client, Consumer, ErrorKind, Offset, Position, Record, Reset, Result, Retry, Topic};

const ROUND: Duration = Duration::from_secs(1);
/// How often to look whether the consumer has reached an end that no record lies just before.
const GLANCE: Duration = Duration::from_millis(10);

pub struct Follower<V> {
    client: Client,
    spec: TableBuilder<V>,
    reading: Reading<V>,
}

/// One reading of the topic from its start.
struct Reading<V> {
    rows: Shared<V>,
    consumer: Consumer,
    /// The offset that would follow without a gap, in each partition.
    expected: HashMap<u32, Offset>,
    has_gap: bool,
    /// When the last round began. This clock goes on while the machine sleeps.
    checked_at: SystemTime,
}

impl<V: Send + Sync + 'static> Follower<V> {
    pub async fn start(client: Client, spec: TableBuilder<V>) -> Result<(Follower<V>, Shared<V>)> {
        let reading = Reading::load(&client, &spec).await?;
        let rows = Arc::clone(&reading.rows);
        Ok((Follower { client, spec, reading }, rows))
    }

    pub async fn run(mut self) {
        let (mut backoff, mut is_suspect) = (Backoff::default(), false);
        loop {
            let outcome =
                if is_suspect { self.rebuild().await.map(|()| false) } else { self.round().await };
            match outcome {
                Ok(may_have_missed) => {
                    (is_suspect, backoff) = (may_have_missed, Backoff::default())
                }
                Err(error) if error.retry() != Retry::Never => {
                    // Any but a passing failure may have stopped a partition.
                    is_suspect |= error.retry() != Retry::Safe;
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                // The topic may have been made again, or have lost records to a power cut.
                Err(error) if !is_suspect && is_discontinuity(error.kind()) => is_suspect = true,
                Err(error) => return *self.reading.rows.write() = Err(error),
            }
        }
    }

    /// Tells whether a tombstone may have been missed.
    async fn round(&mut self) -> Result<bool> {
        self.reading.read(&self.spec, ROUND).await?;
        let (since, topic) =
            (self.reading.checked_at, self.client.admin().topic(&self.spec.topic).await?);
        let had_gap = self.reading.catch_up(&self.client, &self.spec).await?;
        Ok(had_gap && since.elapsed().unwrap_or_default() >= tombstone_life(&topic))
    }

    async fn rebuild(&mut self) -> Result<()> {
        let fresh = Reading::load(&self.client, &self.spec).await?;
        let rows = Arc::clone(&self.reading.rows);
        std::mem::swap(&mut *rows.write(), &mut *fresh.rows.write());
        self.reading = Reading { rows, ..fresh };
        Ok(())
    }
}

/// The task can also end in a panic of `decode`, or with its runtime. The rows must not pass for current then.
impl<V> Drop for Follower<V> {
    fn drop(&mut self) {
        let mut rows = self.reading.rows.write();
        if rows.is_ok() {
            let why =
                format!("the task that kept the table of topic {:?} has ended", self.spec.topic);
            *rows = Err(ErrorKind::JobFailed.because(why));
        }
    }
}

impl<V> Reading<V> {
    async fn load(client: &Client, spec: &TableBuilder<V>) -> Result<Reading<V>> {
        if !client.admin().topic(&spec.topic).await?.compacted {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "topic {:?} is not compacted, so it is no table; make it with `--compact`",
                spec.topic
            )));
        }
        let consumer = client.consumer().subscribe(&*spec.topic).reset(Reset::ToStart);
        let mut reading = Reading {
            rows: Arc::new(RwLock::new(Ok(Rows::new()))),
            consumer: consumer.refresh_interval(ROUND).build().await?,
            expected: HashMap::new(),
            has_gap: false,
            checked_at: SystemTime::now(),
        };
        reading.catch_up(client, spec).await.map(|_| reading)
    }

    /// Reads to the present end. Tells whether there was a gap since it last did.
    async fn catch_up(&mut self, client: &Client, spec: &TableBuilder<V>) -> Result<bool> {
        let began = SystemTime::now();
        let ends = client.admin().list_offsets(&spec.topic, &[], Position::End).await?;
        for end in &ends {
            while self
                .consumer
                .position(&spec.topic, end.partition)
                .is_none_or(|at| at < end.offset)
            {
                self.read(spec, GLANCE).await?;
            }
            let expected = self.expected.entry(end.partition).or_default();
            self.has_gap |= *expected < end.offset;
            *expected = end.offset.max(*expected);
        }
        self.rows.write().iter_mut().for_each(|rows| rows.sweep(&ends));
        self.checked_at = began;
        Ok(std::mem::take(&mut self.has_gap))
    }

    async fn read(&mut self, spec: &TableBuilder<V>, span: Duration) -> Result<()> {
        let until = Instant::now() + span;
        while Instant::now() < until
            && let Ok(record) = timeout_at(until, self.consumer.next()).await
        {
            let gone =
                || ErrorKind::TopicNotFound.because(format!("topic {:?} is gone", spec.topic));
            let mut record = Some(record.ok_or_else(gone)??);
            while let Some(it) = record {
                self.apply(spec, &it)?;
                record = self.consumer.at_hand();
            }
        }
        Ok(())
    }

    fn apply(&mut self, spec: &TableBuilder<V>, record: &Record) -> Result<()> {
        let expected = self.expected.insert(record.partition(), record.offset() + 1);
        self.has_gap |= expected.unwrap_or_default() != record.offset();
        let value = record.value().map(|_| (spec.decode)(record)).transpose();
        let value =
            value.or_else(
                |why| if spec.skips { Ok(None) } else { Err(codec::undecodable(record, why)) },
            );
        let mut rows = self.rows.write();
        let rows = rows.as_mut().expect("nothing is read after a failure");
        rows.apply(record, value);
        if rows.bytes() > spec.max_bytes {
            return Err(ErrorKind::LimitReached.because(format!(
                "the table of topic {:?} has more than {} bytes; raise `max_bytes`, or look keys up in the broker",
                spec.topic, spec.max_bytes
            )));
        }
        Ok(())
    }
}

fn is_discontinuity(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::TopicNotFound | ErrorKind::OffsetOutOfRange { .. })
}

fn tombstone_life(topic: &Topic) -> Duration {
    let millis = topic.settings.get("delete.retention.ms").and_then(|text| text.parse().ok());
    Duration::from_millis(millis.unwrap_or(0))
}
