//! Queues, in which any number of workers share a topic record by record.
//!
//! A queue has a [`Cursor`] in each partition. It knows nothing of the records from there on. A record
//! before the cursor is either finished, and then forgotten, or *open*:
//!
//! ```text
//!                 delayed, or behind its key
//!      cursor ─────────────────────────────────> waiting
//!         │                                       │   ^
//!         │                                   due │   │ released, or its lease has run out
//!         │                                       v   │
//!         └──────────────────────────────────────> leased ──> accepted, and forgotten
//!                                                    │
//!                  rejected, or out of attempts      v
//!                                                   dead ──> in the dead letters, and forgotten
//! ```
//!
//! So one stuck record holds up no other, and the state grows only with the records that are open. All of
//! it is stored, leases included. Only the time at which a lease runs out is not: see [`Deadlines`].

mod dead_letters;
mod definition;
mod delivery;
mod key;
mod receipt;
mod settlement;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use tidelog_protocol::{ErrorKind, Result, Timestamp};

pub use dead_letters::DeadLetterBatch;
pub use definition::{QueueChange, QueueDef, dead_letter_topic};
pub use delivery::{Admitted, Found, Lease, Read, Room, Schedule, key_hash};
pub use receipt::Receipt;
pub use settlement::{Deadlines, Outcome, Settlement};
pub use state::{Cursor, DEAD_LETTERS, Dead, Open, Queue, RecordId};

use crate::catalog::not_found;
use crate::state::{Changes, Replay, Unreadable};
use key::{Key, Part};

pub const MAX_QUEUES: usize = 10_000;
/// The most records of deleted queues that one step forgets.
const MAX_SWEPT: usize = 20_000;

#[derive(Default)]
pub struct Queues {
    /// By number. This includes the deleted queues that have not been swept away yet.
    all: BTreeMap<u64, Queue>,
    numbers: BTreeMap<String, u64>,
    /// The open and the dead records of all queues.
    tracked: usize,
}

/// What one change to a queue is given, and where it writes its records.
pub struct Step<'a> {
    /// While the clock is in doubt, this is the earlier of the two times.
    pub now: Timestamp,
    /// The value of `limits.queue_records`.
    pub max_tracked: usize,
    pub changes: &'a mut Changes,
}

impl Step<'_> {
    /// A number that no earlier record of the log has been given, for the record that is written next.
    fn next_number(&self) -> u64 {
        self.changes.version() + self.changes.record_count() as u64
    }
}

impl Replay for Queues {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        let Key { queue: number, part } = Key::decode(key)?;
        let queue = self.all.entry(number).or_insert_with(|| Queue::new(number));
        self.tracked -= queue.tracked();
        if part == Part::Definition {
            self.numbers.remove(&queue.def.name);
        }
        queue.apply(part, value)?;
        if part == Part::Definition && queue.exists() {
            self.numbers.insert(queue.def.name.clone(), number);
        }
        self.tracked += queue.tracked();
        if !queue.exists() && queue.parts().next().is_none() {
            self.all.remove(&number);
        }
        Ok(())
    }
}

impl Queues {
    pub fn get(&self, name: &str) -> Result<&Queue> {
        let found = self.numbers.get(name).map(|number| &self.all[number]);
        found.ok_or_else(|| not_found(ErrorKind::QueueNotFound, "queue", name, self.numbers.keys()))
    }

    /// The queue with this number, which no other has ever had.
    pub fn numbered(&self, number: u64) -> Result<&Queue> {
        let found = self.all.get(&number).filter(|queue| queue.exists());
        found.ok_or_else(|| ErrorKind::QueueNotFound.because("the queue has just been deleted"))
    }

    /// Every queue, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Queue> {
        self.numbers.values().map(|number| &self.all[number])
    }

    /// Fails unless a queue of this name could be made.
    pub fn check_vacant(&self, name: &str) -> Result<()> {
        if self.numbers.contains_key(name) {
            return Err(ErrorKind::QueueExists.because(format!("queue {name:?} exists already")));
        }
        if self.numbers.len() >= MAX_QUEUES {
            let why = format!("cannot make another queue: there can be at most {MAX_QUEUES}");
            return Err(ErrorKind::LimitReached.because(why));
        }
        Ok(())
    }

    /// Makes a queue that begins at these cursors, one for each of its topic's partitions.
    pub fn create(&self, def: &QueueDef, cursors: &[Cursor], step: &mut Step) -> Result<()> {
        self.check_vacant(&def.name)?;
        let queue = Queue::new(step.next_number());
        queue.put(Part::Definition, def, step);
        (0..).zip(cursors).for_each(|(partition, it)| queue.put(Part::Cursor(partition), it, step));
        Ok(())
    }

    /// Forgets some of what deleted queues have left. Returns true if there was anything.
    pub fn sweep(&self, step: &mut Step) -> bool {
        let deleted = self.all.values().filter(|queue| !queue.exists());
        let left = deleted.flat_map(|queue| queue.parts().map(move |part| (queue, part)));
        left.take(MAX_SWEPT).map(|(queue, part)| queue.remove(part, step)).count() > 0
    }
}

impl Queue {
    pub fn alter(&self, change: &QueueChange, step: &mut Step) -> Result<()> {
        self.put(Part::Definition, &self.def.clone().changed(change)?, step);
        Ok(())
    }

    /// The queue's other records may be too many for one batch, so [`Queues::sweep`] removes those.
    pub fn delete(&self, step: &mut Step) {
        self.remove(Part::Definition, step);
    }
}
