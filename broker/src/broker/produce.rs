//! Checking batches and appending them.
//!
//! The two are separate steps, so that a request for several partitions can be refused whole.

use tidelog_config::units::format_size;
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{ErrorKind, Result};

use super::{Broker, Held, Topic};
use crate::catalog::TopicDef;
use crate::partition::Appended;

/// A batch that suits its topic.
pub struct Checked {
    partition: u32,
    batch: Batch,
}

impl Broker {
    /// The largest batch that the topic takes.
    pub fn max_batch_bytes(&self, topic: &TopicDef) -> u64 {
        topic.settings.max_batch_bytes.min(self.settings.limits.batch_bytes)
    }

    pub fn check(&self, topic: &Topic, partition: u32, batch: Batch) -> Result<Checked> {
        self.check_producer_id(batch.header.producer.id)?;
        self.check_from_any_producer(topic, partition, batch)
    }

    /// Like [`Broker::check`], for a client that would not know to ask for another producer id.
    pub fn check_from_any_producer(
        &self,
        topic: &Topic,
        partition: u32,
        mut batch: Batch,
    ) -> Result<Checked> {
        topic.slot(partition)?;
        self.check_size(&topic.def, batch.header.batch_len() as u64)?;
        let header = batch.header;
        if header.producer.id >= 0 && (header.producer.epoch < 0 || header.producer.sequence < 0) {
            return Err(ErrorKind::InvalidBatch
                .because("the batch has a producer id, but a negative epoch or sequence"));
        }
        if header.is_transactional() {
            return Err(ErrorKind::InvalidBatch.because("the batch is part of a transaction"));
        }
        let limit = self.settings.limits.decompressed_bytes as usize;
        let contents =
            self.storage.store.unpacker.run(&header, limit, |limit| batch.validate(limit))?;
        if let Some(index) = contents.first_keyless.filter(|_| topic.def.settings.compact) {
            return Err(ErrorKind::InvalidRecord.because(format!(
                "topic {:?} is compacted, so every record needs a key, and record {index} of the \
                 batch has none",
                topic.def.name()
            )));
        }
        Ok(Checked { partition, batch })
    }

    fn check_size(&self, topic: &TopicDef, size: u64) -> Result<()> {
        let limit = self.max_batch_bytes(topic);
        if size <= limit {
            return Ok(());
        }
        let setting = match limit == self.settings.limits.batch_bytes {
            true => "the broker's limits.batch_bytes".to_owned(),
            false => format!("max.message.bytes of topic {:?}", topic.name()),
        };
        Err(ErrorKind::TooLarge { size, limit }.because(format!(
            "a batch of {size} bytes is too large: {setting} is {}",
            format_size(limit)
        )))
    }

    /// Writes the batch. With `acknowledge`, the result is held until it is as durable as the
    /// topic promises.
    pub fn append(
        &self,
        topic: &Topic,
        checked: Checked,
        acknowledge: bool,
    ) -> Result<Held<Appended>> {
        let Checked { partition, mut batch } = checked;
        let slot = topic.slot(partition)?;
        self.storage.space.claim(batch.header.batch_len() as u64)?;
        let held = self.storage.append(slot, &mut batch, topic.def.settings.sync)?;
        Ok(if acknowledge { held } else { held.waive() })
    }
}
