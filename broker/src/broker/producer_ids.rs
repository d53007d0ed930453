//! Giving out producer ids, from blocks that the catalog has durably set aside.

use std::ops::Range;

use parking_lot::{Mutex, RwLock};
use tidelog_protocol::batch::Producer;
use tidelog_protocol::{ErrorKind, Result};

use super::Broker;

#[derive(Default)]
pub(super) struct ProducerIds {
    /// What is left of this run's latest block.
    unused: Mutex<Range<i64>>,
    /// Every id that has been given out lies here.
    reserved: RwLock<Range<i64>>,
}

impl Broker {
    pub(super) fn load_producer_ids(&self) -> Result<()> {
        let reserved = self.catalog.read(|catalog| Ok(catalog.producer_ids()))?.sync()?;
        *self.producer_ids.reserved.write() = reserved;
        Ok(())
    }

    /// An id that no producer has had.
    pub fn new_producer_id(&self) -> Result<i64> {
        let mut unused = self.producer_ids.unused.lock();
        if unused.is_empty() {
            let seed = self.storage.store.env.random.bits() as u64;
            let block =
                self.catalog.update(|it, changes| Ok(it.reserve_producer_ids(seed, changes)));
            let block = block?.sync()?;
            self.load_producer_ids()?;
            *unused = block;
        }
        Ok(unused.next().expect("a block is not empty"))
    }

    /// Gives out no more ids below `first`, so that later producers are known to be later.
    pub(super) fn drop_producer_ids_below(&self, first: i64) {
        let mut unused = self.producer_ids.unused.lock();
        unused.start = unused.start.max(first);
    }

    /// Passes over the ids that may have been given out without the catalog knowing.
    pub fn skip_producer_ids(&self) -> Result<()> {
        let skip = self.catalog.update(|catalog, changes| {
            catalog.skip_producer_ids(changes);
            Ok(())
        });
        skip?.sync()
    }

    pub(super) fn check_producer_id(&self, id: i64) -> Result<()> {
        if id == Producer::NONE.id || self.producer_ids.reserved.read().contains(&id) {
            return Ok(());
        }
        Err(ErrorKind::UnknownProducer
            .because(format!("this broker did not give out the producer id {id}; ask for one")))
    }
}
