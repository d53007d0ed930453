//! A budget for decompression, shared by everything that looks inside a batch.
//!
//! A batch does not say how large it is once decompressed. So a caller first gets a small share of
//! the budget, which suits nearly all batches and lets many callers work at once. If that is too
//! little, the caller starts again with its whole limit. Callers that have to wait are served in
//! order, and no lock is taken while none waits.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{Condvar, Mutex};
use tidelog_protocol::batch::Header;
use tidelog_protocol::{Compression, ErrorKind, Result};

/// The limit for a stored batch: the most that any setting could have let in.
pub const STORED_LIMIT: usize = 1 << 30;

const SMALL_SHARE: usize = 4 << 20;

#[derive(Default)]
pub struct Unpacker {
    total: usize,
    in_use: AtomicUsize,
    waiting: AtomicUsize,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    tickets_issued: u64,
    tickets_served: u64,
}

impl Unpacker {
    pub(super) fn new(total: usize) -> Unpacker {
        Unpacker { total, ..Unpacker::default() }
    }

    /// Runs `work`, which unpacks the batch with this header to at most the size that it is given.
    pub fn run<T>(
        &self,
        header: &Header,
        limit: usize,
        mut work: impl FnMut(usize) -> Result<T>,
    ) -> Result<T> {
        if header.compression == Compression::None {
            return work(limit);
        }
        if limit > SMALL_SHARE && header.batch_len() < SMALL_SHARE {
            match self.with_share(SMALL_SHARE, &mut work) {
                Err(error) if matches!(error.kind(), ErrorKind::TooLarge { .. }) => {}
                result => return result,
            }
        }
        self.with_share(limit, work)
    }

    fn with_share<T>(&self, bytes: usize, work: impl FnOnce(usize) -> T) -> T {
        let share = bytes.min(self.total);
        if self.waiting.load(SeqCst) > 0 || !self.try_take(share) {
            self.wait_for(share);
        }
        let result = work(bytes);
        self.in_use.fetch_sub(share, SeqCst);
        if self.waiting.load(SeqCst) > 0 {
            // A waiter holds this lock from its last check until it sleeps, so it cannot miss the
            // wake-up.
            let _queue = self.queue.lock();
            self.changed.notify_all();
        }
        result
    }

    fn try_take(&self, share: usize) -> bool {
        let add = |in_use| Some(in_use + share).filter(|it| *it <= self.total);
        self.in_use.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    fn wait_for(&self, share: usize) {
        let mut queue = self.queue.lock();
        self.waiting.fetch_add(1, SeqCst);
        let ticket = queue.tickets_issued;
        queue.tickets_issued += 1;
        while queue.tickets_served != ticket || !self.try_take(share) {
            self.changed.wait(&mut queue);
        }
        queue.tickets_served += 1;
        self.waiting.fetch_sub(1, SeqCst);
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_never_have_more_than_the_budget_and_all_get_their_turn() {
        let (unpacker, held) = (Unpacker::new(10), AtomicUsize::new(0));
        let work = |bytes| {
            assert!(held.fetch_add(bytes, SeqCst) + bytes <= 10);
            std::thread::yield_now();
            held.fetch_sub(bytes, SeqCst);
        };
        std::thread::scope(|scope| {
            for bytes in [1, 4, 5, 10] {
                let unpacker = &unpacker;
                scope.spawn(move || (0..2000).for_each(|_| unpacker.with_share(bytes, work)));
            }
        });
        assert_eq!(unpacker.in_use.load(SeqCst), 0);
    }
}
