//! Memory for a reply whose size shows only while it is being read.
//!
//! Reading blocks, so it may not wait for memory. It takes what can be had at once, and if that is
//! too little for anything at all, its task waits for what was lacking and reads again.

use super::{BusyGuard, MemoryPermit, PoolHandle};

pub struct Purse {
    permit: MemoryPermit,
    spent: u64,
    lacked: u64,
    _busy: BusyGuard,
}

impl Purse {
    /// Waits for the bytes that the last purse `lacked`.
    pub async fn open(memory: &PoolHandle, lacked: u64) -> Purse {
        Purse { permit: memory.acquire(lacked).await, spent: 0, lacked: 0, _busy: memory.busy() }
    }

    /// Whether `bytes` more may be used.
    pub fn spend(&mut self, bytes: u64) -> bool {
        let missing = (self.spent + bytes).saturating_sub(self.permit.bytes());
        if missing > 0 && !self.permit.try_grow(missing) {
            self.lacked = self.spent + bytes;
            return false;
        }
        (self.spent, self.lacked) = (self.spent + bytes, 0);
        true
    }

    /// Starts afresh, once what it was spent on has been dropped.
    pub fn refund(&mut self) {
        (self.spent, self.lacked) = (0, 0);
    }

    /// How much it would have had to hold to grant the last thing asked, or 0 if it did. So a reader
    /// who can do with less does not go to the back of the line for more.
    pub fn lacked(&self) -> u64 {
        self.lacked
    }

    pub fn into_share(mut self) -> MemoryPermit {
        self.permit.resize(self.spent);
        self.permit
    }
}
