//! Giving out producer ids.
//!
//! No id may be given out twice, even across a crash. The catalog therefore reserves them in blocks,
//! and a block is used only once its reservation is committed.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tidelog_coordinator::catalog::Catalog;
use tidelog_coordinator::state::Changes;
use tidelog_protocol::batch::Producer;
use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::disk::Env;

use crate::shared_log::SharedLog;

/// Far more ids than the other nodes can reserve while one is behind.
const UNHEARD_IDS: i64 = 1 << 20;
pub struct ProducerIds {
    catalog: Arc<SharedLog<Catalog>>,
    env: Env,
    /// What is left of the latest block.
    unused: Mutex<Range<i64>>,
    /// Every id that has ever been given out lies in this range.
    reserved: RwLock<Range<i64>>,
    /// Held while a block is being reserved, so that those who find none left share the next one.
    reserving: tokio::sync::Mutex<()>,
}

impl ProducerIds {
    pub async fn load(catalog: &Arc<SharedLog<Catalog>>, env: &Env) -> Result<Arc<ProducerIds>> {
        let reserved = catalog.read(|catalog| Ok(catalog.producer_ids())).committed().await?;
        Ok(Arc::new(ProducerIds {
            catalog: catalog.clone(),
            env: env.clone(),
            unused: Mutex::default(),
            reserved: RwLock::new(reserved),
            reserving: tokio::sync::Mutex::default(),
        }))
    }

    /// An id that no producer has had.
    pub async fn next(&self) -> Result<i64> {
        loop {
            match self.try_next() {
                Some(id) => return Ok(id),
                None => self.refill().await?,
            }
        }
    }

    /// Like [`ProducerIds::next`], but gives `None` instead of waiting for a new block.
    pub fn try_next(&self) -> Option<i64> {
        self.unused.lock().next()
    }

    /// Reserves another block, unless some of the last one is left.
    pub async fn refill(&self) -> Result<()> {
        let _one_at_a_time = self.reserving.lock().await;
        if !self.unused.lock().is_empty() {
            return Ok(());
        }
        let seed = self.env.random.bits() as u64;
        let reserve = |catalog: &Catalog, changes: &mut Changes| {
            Ok((catalog.producer_ids(), catalog.reserve_producer_ids(seed, changes)))
        };
        let (earlier, block) = self.catalog.commit(reserve, |_| None).await?;
        let first = if earlier.is_empty() { block.start } else { earlier.start };
        self.note_reserved(first..block.end);
        let mut unused = self.unused.lock();
        // A topic that was made during the wait may have skipped this block.
        *unused = unused.start.max(block.start)..block.end;
        Ok(())
    }

    /// Takes in the ids that have been reserved, by this node or by any other.
    pub fn note_reserved(&self, ids: Range<i64>) {
        let mut reserved = self.reserved.write();
        *reserved = ids.start..ids.end.max(reserved.end);
    }
    /// Gives out no more ids below `first`. A partition can then tell by a producer's id whether the
    /// producer is newer than its topic.
    pub fn skip_to(&self, first: i64) {
        let mut unused = self.unused.lock();
        unused.start = unused.start.max(first);
    }

    /// Passes over the ids that may have been reserved in records that the catalog has lost.
    pub async fn skip_lost(&self) -> Result<()> {
        let skip = |catalog: &Catalog, changes: &mut Changes| {
            catalog.skip_producer_ids(changes);
            Ok(())
        };
        self.catalog.commit(skip, |_| None).await
    }

    pub fn check(&self, id: i64) -> Result<()> {
        // Another node may have given out ids from a block that this one has yet to hear of.
        let Range { start, end } = self.reserved.read().clone();
        let possible = match *self.catalog {
            SharedLog::Local(_) => start..end,
            // The first block begins at a random id.
            SharedLog::Agreed(_) if start == end => 0..i64::MAX,
            SharedLog::Agreed(_) => start..end + UNHEARD_IDS,
        };
        if id == Producer::NONE.id || possible.contains(&id) {
            return Ok(());
        }
        Err(ErrorKind::UnknownProducer
            .because(format!("this broker did not give out the producer id {id}; ask for one")))
    }
}
