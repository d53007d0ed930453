//! The kinds of step. Each is a [`Processor`](crate::engine::Processor), which says what to do with
//! a record and with an entry whose deadline has passed.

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

use crate::aggregate::Aggregate;
use crate::engine::{Collector, Downstream, KeyedRecord};
use crate::{Data, Result, Windowed, codec};

/// What all windows have in common: an aggregate, and the streams that come out.
pub struct WindowOutputs<K, T, A: Aggregate<T>> {
    pub aggregate: A,
    pub closed: Downstream<Windowed<K, A::Output>>,
    pub early: Downstream<Windowed<K, A::Output>>,
    pub late: Downstream<T>,
}

/// A window of one key.
#[derive(Clone, Copy)]
struct KeyedWindow<'a> {
    key: &'a [u8],
    start: i64,
    end: i64,
    /// The time of the window's result, which is the last millisecond that the window covers.
    time: i64,
}

impl<K: Data, T: Data, A: Aggregate<T>> WindowOutputs<K, T, A> {
    fn close(&self, window: KeyedWindow, state: &A::State, out: &mut Collector) -> Result<()> {
        self.emit(&self.closed, window, state, out)
    }

    fn emit_early(&self, window: KeyedWindow, state: &A::State, out: &mut Collector) -> Result<()> {
        self.emit(&self.early, window, state, out)
    }

    fn emit(
        &self,
        downstream: &Downstream<Windowed<K, A::Output>>,
        KeyedWindow { key, start, end, time }: KeyedWindow,
        state: &A::State,
        out: &mut Collector,
    ) -> Result<()> {
        let (key, value) = (codec::decode(key)?, self.aggregate.finish(state));
        downstream.emit(Windowed { start, end, key, value }, time, out)
    }
}

fn send_late<T: Data>(
    downstream: &Downstream<T>,
    record: KeyedRecord,
    out: &mut Collector,
) -> Result<()> {
    out.contents.counts.late += 1;
    if downstream.is_attached() {
        downstream.emit(codec::decode(record.value)?, record.time, out)
    } else {
        Ok(())
    }
}
