//! Checking that a batch suits its topic.
//!
//! This is a step of its own before the append, so that a request for several partitions can be
//! refused as a whole.

use tidelog_config::units::format_size;
use tidelog_coordinator::catalog::{RecordRules, Rejection, TopicDef};
use tidelog_coordinator::transaction::TransactionRef;
use tidelog_protocol::batch::{Batch, Header};
use tidelog_protocol::{Compression, ErrorKind, Result};

use super::{BatchTarget, Partitions, Topic};

impl Partitions {
    /// The largest batch that the topic takes.
    pub fn max_batch_bytes(&self, topic: &TopicDef) -> u64 {
        topic.settings.max_batch_bytes.min(self.settings.limits.batch_bytes)
    }

    /// Checks every record of `batch`, and returns the batch in the codec in which it is to be stored.
    /// `transaction` is the one that its request names.
    pub fn validate(
        &self,
        topic: &Topic,
        target: &BatchTarget,
        mut batch: Batch,
        transaction: Option<&TransactionRef>,
    ) -> Result<Batch, Rejection> {
        let (settings, sent_codec) = (&topic.def.settings, batch.header.compression);
        topic.check_partition(target.partition)?;
        self.check_size(&topic.def, &batch, "")?;
        check_producer(&batch.header, transaction)?;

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

        let Some(recompressed) = recompressed else { return Ok(batch) };
        match self.check_size(&topic.def, &recompressed, " in the topic's codec") {
            Ok(()) => Ok(recompressed),
            // Records that no codec can shrink grow a little, which is no reason to refuse them.
            Err(_) if sent_codec == Compression::None => Ok(batch),
            Err(error) => Err(error.into()),
        }
    }

    /// `form` goes in the error after the size, to tell the client if the batch has been recompressed.
    fn check_size(&self, topic: &TopicDef, batch: &Batch, form: &str) -> Result<()> {
        let (size, limit) = (batch.header.batch_len() as u64, self.max_batch_bytes(topic));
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
}

fn check_producer(header: &Header, transaction: Option<&TransactionRef>) -> Result<()> {
    let producer = header.producer;
    let problem = match (transaction, header.is_transactional()) {
        _ if producer.id >= 0 && (producer.epoch < 0 || producer.sequence < 0) => {
            "has a producer id, but a negative epoch or sequence"
        }
        (None, true) => "is part of a transaction, but its request names none",
        (Some(_), false) => "is not marked as transactional, but its request names a transaction",
        (Some(named), _) if (named.producer_id, named.epoch) != (producer.id, producer.epoch) => {
            "names another producer id or epoch than its request's transaction"
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::InvalidBatch.because(format!("the batch {problem}")))
}
