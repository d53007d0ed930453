//! Appending a queue's dead records to its dead letters, as an idempotent producer would.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidelog_coordinator::catalog::NewTopic;
use tidelog_coordinator::queue::{
    DEAD_LETTERS, Dead, DeadLetterBatch, QueueDef, RecordId, dead_letter_topic,
};
use tidelog_protocol::batch::{Batch, Builder, Producer};
use tidelog_protocol::queue_headers::{
    ATTEMPTS, ERROR, ORIGIN_OFFSET, ORIGIN_PARTITION, ORIGIN_TOPIC, RECORD_GONE,
};
use tidelog_protocol::{Compression, Error, ErrorKind, Result, Retry, Timestamp};
use tidelog_storage::log::LogId;

use super::{QueuedRecord, Queues};
use crate::cluster::Call;
use crate::partitions::{Acknowledgement, BatchTarget};

/// One queue stores at most this many batches before the next has its turn.
const MAX_BATCHES_IN_TURN: usize = 16;
/// A larger batch is one large record, which may well have been compressed in its topic too.
const MAX_UNCOMPRESSED_BYTES: usize = 2 << 20;

/// The producer of a queue's next batch. It holds only in the coordinator's epoch in which it was got, since
/// a state that has been restored from a backup may not know of its later batches.
pub struct NextBatch {
    epoch: u64,
    producer: Producer,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoreDeadLetters {
    log: LogId,
    batch: Bytes,
}

impl Call for StoreDeadLetters {
    const NAME: &str = "store-dead-letters";
    type Reply = ();
}

impl Queues {
    /// The topic for a queue's dead letters. They stay until somebody removes them.
    pub fn new_dead_letter_topic(queue: &str) -> NewTopic {
        let settings = [("retention.ms", "-1"), ("retention.bytes", "-1"), ("durability", "sync")];
        NewTopic {
            name: dead_letter_topic(queue),
            partitions: Some(1),
            replicas: None,
            settings: settings.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        }
    }

    /// A queue that fails does not keep the others from storing theirs.
    pub(super) async fn store_dead_letters(&self) -> Result<()> {
        self.has_dead.set(false);
        if !self.log.is_active() {
            return Ok(());
        }
        let with_dead = self.log.read(|state| {
            let queues = state.iter().filter(|queue| queue.dead_count() > 0);
            Ok(Vec::from_iter(queues.map(|queue| (queue.number, queue.def.clone()))))
        });
        let mut outcome = Ok(());
        for (number, def) in with_dead.uncommitted()? {
            match self.store_some(number, &def).await {
                Err(error) if error.kind() == ErrorKind::QueueNotFound => {}
                stored => {
                    let lasting = stored.as_ref().err().filter(|it| it.retry() == Retry::Never);
                    let explain = |it: &Error| {
                        it.kind().because(format!("dead letters cannot be stored: {it}"))
                    };
                    *self.runtime(number).dead_letter_failure.lock() = lasting.map(explain);
                    outcome = outcome.and(stored);
                }
            }
        }
        outcome
    }

    async fn store_some(&self, number: u64, def: &QueueDef) -> Result<()> {
        for _ in 0..MAX_BATCHES_IN_TURN {
            if self.peek(number, |_, queue| queue.dead_count())? == 0 {
                return Ok(());
            }
            self.store_batch(number, def).await?;
        }
        self.has_dead.set(true);
        Ok(())
    }

    async fn store_batch(&self, number: u64, def: &QueueDef) -> Result<()> {
        let (runtime, epoch) = (self.runtime(number), self.log.epoch());
        let mut own_producer = None;
        if self.peek(number, |_, queue| queue.decided_dead_letters().is_none())? {
            let next = runtime.dead_letter_producer.lock().take().filter(|it| it.epoch == epoch);
            let producer = match next {
                Some(next) => next.producer,
                None => {
                    Producer { id: self.topics.producer_ids.next().await?, epoch: 0, sequence: 0 }
                }
            };
            let decided = self.step(|state, step| {
                state.numbered(number).map(|queue| queue.decide_dead_letters(producer, step))
            });
            own_producer = decided.uncommitted().map(|()| Some(producer))?;
        }
        let decided = self.log.read(|state| Ok(state.numbered(number)?.decided_dead_letters()));
        let Some(batch) = decided.committed().await? else { return Ok(()) };

        let is_stored = match self.append(number, def, &batch).await {
            // The dead letters have been cut back or restored, and no longer follow this producer.
            Err(error) if error.kind() == ErrorKind::OutOfSequence => false,
            appended => appended.map(|()| true)?,
        };
        let finished = self.step(|state, step| {
            state.numbered(number).map(|queue| queue.finish_dead_letters(&batch, is_stored, step))
        });
        finished.committed().await?;
        if is_stored && own_producer == Some(batch.producer) {
            let producer = batch.producer.after(batch.records.len() as u32);
            *runtime.dead_letter_producer.lock() = Some(NextBatch { epoch, producer });
        }
        Ok(())
    }

    async fn append(&self, number: u64, def: &QueueDef, batch: &DeadLetterBatch) -> Result<()> {
        let wanted = Vec::from_iter(batch.records.iter().map(|(_, dead)| (dead.id(), dead.record)));
        let records = self.read_open(number, &wanted).await?.map_err(|(_, error)| error)?;
        let topic = match self.partitions.topic_named(&dead_letter_topic(&def.name)) {
            Some(topic) => topic,
            None => self.topics.create(Queues::new_dead_letter_topic(&def.name), true).await?.0,
        };
        let call = StoreDeadLetters { log: topic.log(0), batch: encode(def, batch, &records) };
        match &self.partitions.cluster {
            Some(cluster) => {
                Box::pin(cluster.on_leader(call.log, &call, || self.store_here(call.clone()))).await
            }
            None => self.store_here(call).await,
        }
    }

    pub async fn store_here(
        &self,
        StoreDeadLetters { log, batch }: StoreDeadLetters,
    ) -> Result<()> {
        let (topic, batch) = (self.partitions.topic_of(log)?, Batch::parse(batch)?);
        let target = BatchTarget::partition(log.partition);
        let batch = match self.partitions.validate(&topic, &target, batch.clone(), None) {
            // The new headers can take a record over the limit that it met in its own topic.
            Err(rejection) if matches!(rejection.error.kind(), ErrorKind::TooLarge { .. }) => batch,
            valid => valid.map_err(|rejection| rejection.error)?,
        };
        let appended =
            self.partitions.append(&topic, log.partition, batch, Acknowledgement::default());
        appended.await?.committed().await.map(drop)
    }
}

/// The batch has a letter for each dead record, even for one that its topic no longer has. So its count is
/// the same at every attempt, which is how its partition knows a repeat.
fn encode(
    def: &QueueDef,
    batch: &DeadLetterBatch,
    records: &BTreeMap<RecordId, QueuedRecord>,
) -> Bytes {
    let mut builder = Builder::default();
    for (_, dead) in &batch.records {
        let record = records.get(&dead.id());
        let added = added_headers(def, dead, record.is_some());
        let is_kept = |(name, _): &(&str, _)| added.iter().all(|(added, _)| added != name);
        let kept = record.into_iter().flat_map(QueuedRecord::headers).filter(is_kept);
        builder.push(
            record.map_or(Timestamp(dead.record.due_at), |it| it.event_time),
            record.and_then(|it| it.key.as_deref()),
            record.and_then(|it| it.value.as_deref()),
            kept.chain(added.iter().map(|(name, value)| (*name, Some(value.as_bytes())))),
        );
    }
    let is_large = builder.size() > MAX_UNCOMPRESSED_BYTES;
    builder.finish(if is_large { Compression::Zstd } else { Compression::None }, batch.producer)
}

/// A dead letter that has been handed back, and has died again, keeps the origin that it has.
fn added_headers(def: &QueueDef, dead: &Dead, is_found: bool) -> Vec<(&'static str, String)> {
    let RecordId { partition, offset } = dead.id();
    let origin = [
        (ORIGIN_TOPIC, def.topic.clone()),
        (ORIGIN_PARTITION, partition.to_string()),
        (ORIGIN_OFFSET, offset.to_string()),
    ];
    let failure = [(ATTEMPTS, dead.record.attempts.to_string()), (ERROR, dead.error.clone())];
    let gone = (!is_found).then(|| (RECORD_GONE, "true".to_owned()));
    origin.into_iter().filter(|_| partition != DEAD_LETTERS).chain(failure).chain(gone).collect()
}
