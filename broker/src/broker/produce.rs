//! Checking batches and appending them.
//!
//! The two are separate steps, so that a request for several partitions can be refused whole.

use std::sync::Arc;

use tidelog_config::units::format_size;
use tidelog_protocol::batch::{Batch, Header};
use tidelog_protocol::{Compression, ErrorKind, Result};

use super::{Broker, PendingCommit, Pipeline, Target, Topic};
use tidelog_coordinator::catalog::{RecordRules, Rejection, TopicDef};
use tidelog_coordinator::transaction::TransactionRef;
use tidelog_storage::folder::SyncUrgency;
use tidelog_storage::partition::Appended;

/// A batch that suits its topic, in the codec in which it is to be stored.
pub struct Checked {
    partition: u32,
    batch: Batch,
    sent_bytes: u64,
    is_alone: bool,
    pipeline: Option<Arc<Pipeline>>,
}

impl Checked {
    pub fn header(&self) -> &Header {
        &self.batch.header
    }

    /// Its size as its producer sent it.
    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    /// Says whether its thread has nothing else to write, and so has time for a short sync.
    #[must_use]
    pub fn alone(self, is_alone: bool) -> Checked {
        Checked { is_alone, ..self }
    }

    /// Keeps it from overtaking the batches that were sent before it on the same stream or connection.
    #[must_use]
    pub fn in_pipeline(self, pipeline: Option<&Arc<Pipeline>>) -> Checked {
        Checked { pipeline: pipeline.cloned(), ..self }
    }

    /// Puts a batch that the broker has encoded in a transaction.
    #[must_use]
    pub fn in_transaction(self, claim: &TransactionRef) -> Checked {
        Checked { batch: self.batch.in_transaction(claim.producer_id, claim.epoch), ..self }
    }
}

fn check_producer(header: &Header, claim: Option<&TransactionRef>) -> Result<()> {
    let producer = header.producer;
    let problem = match (claim, header.is_transactional()) {
        _ if producer.id >= 0 && (producer.epoch < 0 || producer.sequence < 0) => {
            "has a producer id, but a negative epoch or sequence"
        }
        (None, true) => "is part of a transaction, but its request names none",
        (Some(_), false) => "is not marked as transactional, but its request names a transaction",
        (Some(claim), _) if (claim.producer_id, claim.epoch) != (producer.id, producer.epoch) => {
            "names another producer id or epoch than its request's transaction"
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::InvalidBatch.because(format!("the batch {problem}")))
}

impl Broker {
    /// The largest batch that the topic takes.
    pub fn max_batch_bytes(&self, topic: &TopicDef) -> u64 {
        topic.settings.max_batch_bytes.min(self.settings.limits.batch_bytes)
    }

    #[cfg(any(test, fuzzing))]
    pub fn check(
        &self,
        topic: &Topic,
        partition: u32,
        batch: Batch,
        claim: Option<&TransactionRef>,
    ) -> Result<Checked> {
        self.check_for(topic, &Target { partition, indexes: Vec::new() }, batch, claim)
    }

    /// Checks one of a request's batches. `claim` is the transaction that the request names.
    pub fn check_for(
        &self,
        topic: &Topic,
        target: &Target,
        batch: Batch,
        claim: Option<&TransactionRef>,
    ) -> Result<Checked> {
        self.check_producer_id(batch.header.producer.id)?;
        self.check_from_any_producer(topic, target, batch, claim).map_err(|it| it.error)
    }

    /// Like [`Broker::check_for`], for a client that would not know to ask for another producer id.
    pub fn check_from_any_producer(
        &self,
        topic: &Topic,
        target: &Target,
        mut batch: Batch,
        claim: Option<&TransactionRef>,
    ) -> Result<Checked, Rejection> {
        let (partition, settings) = (target.partition, &topic.def.settings);
        topic.replica(partition)?;
        let (sent_codec, sent_bytes) = (batch.header.compression, batch.header.batch_len() as u64);
        self.check_size(&topic.def, sent_bytes, "")?;
        check_producer(&batch.header, claim)?;

        let codec = settings.codec.unwrap_or(sent_codec);
        let mut rules = RecordRules::of(&topic.def, &batch.header, self.now());
        // Compressing takes memory too, so it counts against the budget for decompression.
        let mut budgeted = batch.header;
        if sent_codec == Compression::None {
            budgeted.compression = codec;
        }
        let limit = self.settings.limits.decompressed_bytes as usize;
        let recompressed = self.storage.store.unpacker.run(&budgeted, limit, |limit| {
            let contents = batch.validate(limit, |index, record| rules.check(index, record))?;
            if rules.are_broken() || (codec == sent_codec && contents.is_portable) {
                return Ok(None);
            }
            Ok(Some(batch.recompressed(&contents, codec, settings.compression_level(codec))))
        })?;
        rules.finish(&target.indexes)?;

        if let Some(recompressed) = recompressed {
            let size = recompressed.header.batch_len() as u64;
            match self.check_size(&topic.def, size, " in the topic's codec") {
                Ok(()) => batch = recompressed,
                // Records that no codec shrinks grow a little, which must not get them refused.
                Err(_) if sent_codec == Compression::None => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Checked { partition, batch, sent_bytes, is_alone: false, pipeline: None })
    }

    /// `form` says in which form the batch has this size, unless it is as sent.
    fn check_size(&self, topic: &TopicDef, size: u64, form: &str) -> Result<()> {
        let limit = self.max_batch_bytes(topic);
        if size <= limit {
            return Ok(());
        }
        let setting = match limit == self.settings.limits.batch_bytes {
            true => "the broker's limits.batch_bytes".to_owned(),
            false => format!("max.message.bytes of topic {:?}", topic.name()),
        };
        Err(ErrorKind::TooLarge { size, limit }.because(format!(
            "a batch of {size} bytes{form} is too large: {setting} is {}",
            format_size(limit)
        )))
    }

    /// Writes the batch. With `acknowledge`, the result is held until it is as durable as the
    /// topic promises. One in a transaction is always held until it is synced, and its partition must
    /// have been [admitted](Broker::admit).
    pub fn append(
        &self,
        topic: &Topic,
        checked: Checked,
        acknowledge: bool,
    ) -> Result<PendingCommit<Appended>> {
        let Checked { partition, mut batch, is_alone, pipeline, .. } = checked;
        let replica = topic.replica(partition)?;
        self.storage.space.claim(batch.header.batch_len() as u64)?;
        let is_transactional = batch.header.is_transactional();
        let is_awaited = acknowledge || is_transactional;
        let urgency = match topic.def.settings.sync || is_transactional {
            false => SyncUrgency::Later,
            true if is_alone && is_awaited => SyncUrgency::Inline,
            true => SyncUrgency::Soon,
        };
        // A batch that is acknowledged without its sync is never sent again because of that.
        let pipeline = pipeline.filter(|_| is_awaited && urgency != SyncUrgency::Later);
        let held = self.write_batch(replica, &mut batch, urgency, pipeline)?;
        Ok(if is_awaited { held } else { held.waive() })
    }
}
