//! What the engine asks of a step.

use super::{Item, Outbox, Store};
use crate::Result;
use crate::stream::Data;

/// What one kind of step does. It keeps nothing outside its store.
pub trait Logic: Send + Sync + 'static {
    type Entry: Data;

    /// Whether what becomes of a record depends on which others have come before it.
    fn must_wait(&self, _: &Item) -> bool {
        false
    }

    fn take(&self, item: Item, store: &mut Store<Self::Entry>, outbox: &mut Outbox) -> Result<()>;

    /// Deals with an entry that has fallen `due`, and removes it or gives it a later deadline.
    fn expire(
        &self,
        id: &[u8],
        due: i64,
        store: &mut Store<Self::Entry>,
        outbox: &mut Outbox,
    ) -> Result<()>;

    /// How many milliseconds lie between early results, if there are any.
    fn preview_every(&self) -> Option<i64> {
        None
    }

    fn preview(&self, _id: &[u8], _: &Self::Entry, _: &mut Outbox) -> Result<()> {
        Ok(())
    }

    /// How far behind the watermark the time of a result that is still to come may be.
    fn lag(&self) -> i64 {
        0
    }
}
