//! A budget for decompression, shared by everything that looks inside a batch.
//!
//! A batch does not say how large it is once decompressed. So work first gets a small share, which
//! suits nearly all batches and lets many go at once, and starts again with its whole limit if that
//! was too little. Those who wait are served in order.

use parking_lot::{Condvar, Mutex};
use tidelog_protocol::batch::Header;
use tidelog_protocol::{Compression, ErrorKind, Result};

/// The limit for a stored batch: the most that any setting could have let in.
pub const STORED_LIMIT: usize = 1 << 30;

const SMALL_SHARE: usize = 4 << 20;

pub struct Unpacker {
    total: usize,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    in_use: usize,
    tickets_issued: u64,
    tickets_served: u64,
}

impl Unpacker {
    pub(super) fn new(total: usize) -> Unpacker {
        Unpacker { total, queue: Mutex::default(), changed: Condvar::new() }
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
        let mut queue = self.queue.lock();
        let ticket = queue.tickets_issued;
        queue.tickets_issued += 1;
        while queue.tickets_served != ticket || queue.in_use + share > self.total {
            self.changed.wait(&mut queue);
        }
        queue.tickets_served += 1;
        queue.in_use += share;
        drop(queue);
        self.changed.notify_all();

        let result = work(bytes);
        self.queue.lock().in_use -= share;
        self.changed.notify_all();
        result
    }
}
