//! What each kind of step does with a record, and with an entry that has fallen due.

mod count;
mod join;
mod running;
mod session;
mod sliding;

pub use count::Counts;
pub use join::Join;
pub use running::Running;
pub use session::Sessions;
pub use sliding::Sliding;

use super::aggregate::Aggregate;
use super::engine::{Item, Link, Outbox};
use super::{Data, Windowed, codec};
use crate::Result;

/// What all windows have in common: an aggregate, and the streams that come out.
pub struct Outlets<K, T, A: Aggregate<T>> {
    pub aggregate: A,
    pub closed: Link<Windowed<K, A::Output>>,
    pub early: Link<Windowed<K, A::Output>>,
    pub early_every: Option<i64>,
    pub late: Link<T>,
}

/// A window of one key.
#[derive(Clone, Copy)]
struct Pane<'a> {
    key: &'a [u8],
    start: i64,
    end: i64,
    /// The time of its result: the last that it covers.
    time: i64,
}

impl<K: Data, T: Data, A: Aggregate<T>> Outlets<K, T, A> {
    fn close(&self, pane: Pane, state: &A::State, outbox: &mut Outbox) -> Result<()> {
        self.emit(&self.closed, pane, state, outbox)
    }

    fn preview(&self, pane: Pane, state: &A::State, outbox: &mut Outbox) -> Result<()> {
        self.emit(&self.early, pane, state, outbox)
    }

    fn emit(
        &self,
        link: &Link<Windowed<K, A::Output>>,
        Pane { key, start, end, time }: Pane,
        state: &A::State,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let (key, value) = (codec::decode(key)?, self.aggregate.finish(state));
        link.emit(Windowed { start, end, key, value }, time, outbox)
    }
}

fn send_late<T: Data>(link: &Link<T>, item: Item, outbox: &mut Outbox) -> Result<()> {
    outbox.delivery.counts.late += 1;
    if link.is_attached() {
        link.emit(codec::decode(item.value)?, item.time, outbox)
    } else {
        Ok(())
    }
}
