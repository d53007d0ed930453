//! Memory for a reply whose size shows only while it is being read.
//!
//! A read runs on a thread that must not wait for memory, so it spends only what the pool grants at
//! once. If that is too little for any record, the read's task waits for the shortfall and reads again.

use super::handle::{MemoryPermit, PoolHandle};

pub struct ReplyBudget {
    memory: PoolHandle,
    permit: MemoryPermit,
    spent: u64,
    shortfall: u64,
}

impl ReplyBudget {
    pub fn new(memory: &PoolHandle) -> ReplyBudget {
        ReplyBudget { memory: memory.clone(), permit: memory.charge(0), spent: 0, shortfall: 0 }
    }

    /// Waits until the shortfall is granted, along with all else that the connection has charged. So
    /// a peer that does not take its replies gets no further ones.
    pub async fn refill(&mut self) {
        self.release_unspent();
        let more = self.memory.acquire(std::mem::take(&mut self.shortfall)).await;
        self.permit.merge(more);
    }

    /// Returns true if `bytes` more may be used.
    pub fn spend(&mut self, bytes: u64) -> bool {
        let missing = (self.spent + bytes).saturating_sub(self.permit.bytes());
        if missing > 0 && !self.permit.try_grow(missing) {
            self.shortfall = self.spent + bytes;
            return false;
        }
        (self.spent, self.shortfall) = (self.spent + bytes, 0);
        true
    }

    /// Takes back `bytes` that were spent on something that has been dropped.
    pub fn refund(&mut self, bytes: u64) {
        self.spent -= bytes;
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// The size that the budget would have needed for the last [`spend`](Self::spend), or 0 if that
    /// succeeded. Only the last counts, so that a reader who settles for less does not queue for more.
    pub fn shortfall(&self) -> u64 {
        self.shortfall
    }

    pub fn release_unspent(&mut self) {
        self.permit.resize(self.spent);
    }

    pub fn into_permit(mut self) -> MemoryPermit {
        self.release_unspent();
        self.permit
    }
}
