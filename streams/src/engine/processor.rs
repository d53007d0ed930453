//! The interface between the engine and each kind of step.

use super::collector::Collector;
use super::shuffle::KeyedRecord;
use super::store::Store;
use crate::{Data, Result};

/// What a processor works on: its shard's entries, and the collector for its results.
pub struct Context<'a, P: Processor> {
    pub store: &'a mut Store<P::Entry>,
    pub out: &'a mut Collector,
}

/// The logic of one kind of step. A processor keeps all of its state in the store that it is given.
pub trait Processor: Sized + Send + Sync + 'static {
    type Entry: Data;

    /// Whether the record's effect depends on which records came before it. If so, the shard holds
    /// it back until it can be processed in a deterministic order.
    fn must_wait(&self, _: &KeyedRecord) -> bool {
        false
    }

    fn process(&self, record: KeyedRecord, cx: &mut Context<Self>) -> Result<()>;

    /// Handles an entry whose deadline `due` has passed. It must remove the entry or give it a
    /// later deadline.
    fn expire(&self, id: &[u8], due: i64, cx: &mut Context<Self>) -> Result<()>;

    /// Emits the early result of an entry that has changed.
    fn emit_early(&self, _id: &[u8], _: &Self::Entry, _: &mut Collector) -> Result<()> {
        Ok(())
    }

    /// How many milliseconds behind the watermark the time of a future result may be.
    fn lag(&self) -> i64 {
        0
    }
}
