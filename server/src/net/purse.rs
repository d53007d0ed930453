//! Memory for a reply whose size shows only while it is being read.
//!
//! Reading blocks, so it may not wait for memory. It takes what can be had at once, and if that is
//! too little for anything at all, its task waits for what was lacking and reads again.

use super::account::Busy;
use super::{MemoryPermit, PoolHandle};

pub struct Purse {
    permit: MemoryPermit,
    spent: u64,
    lacked: u64,
    _busy: Busy,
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::net::{PeerStatus, Pool};

    #[test]
    fn a_reader_waits_only_for_the_least_that_it_can_do_with() {
        let pool = Pool::new("", 1 << 20, 0, Default::default());
        let memory = || PoolHandle::new(&pool, &PeerStatus::new(([127, 0, 0, 1], 1).into(), false));
        // Half of the pool is all that strangers get.
        let _held = [0, 1].map(|_| memory().acquire(1 << 18).now_or_never().unwrap());
        let mut purse = Purse::open(&memory(), 0).now_or_never().unwrap();
        assert!(!purse.spend(200_000) && !purse.spend(100_000));
        assert_eq!(purse.lacked(), 100_000);
        assert!(purse.spend(1000));
        assert_eq!(purse.lacked(), 0);
    }
}
