//! Memory for a reply whose size shows only while it is being read.
//!
//! Reading blocks, so it may not wait for memory. It takes what can be had at once, and if that is
//! too little for anything at all, its task waits for what was lacking and reads again.

use super::account::Busy;
use super::{Account, Share};

pub struct Purse {
    share: Share,
    spent: u64,
    lacked: u64,
    _busy: Busy,
}

impl Purse {
    /// Waits for the bytes that the last purse `lacked`.
    pub async fn open(account: &Account, lacked: u64) -> Purse {
        Purse { share: account.take(lacked).await, spent: 0, lacked: 0, _busy: account.busy() }
    }

    /// Whether `bytes` more may be used.
    pub fn spend(&mut self, bytes: u64) -> bool {
        let missing = (self.spent + bytes).saturating_sub(self.share.bytes());
        if missing > 0 && !self.share.try_grow(missing) {
            self.lacked = self.lacked.max(self.spent + bytes);
            return false;
        }
        self.spent += bytes;
        true
    }

    /// Starts afresh, once what it was spent on has been dropped.
    pub fn refund(&mut self) {
        (self.spent, self.lacked) = (0, 0);
    }

    /// How much it would have had to hold to refuse nothing, or 0 if it has not.
    pub fn lacked(&self) -> u64 {
        self.lacked
    }

    pub fn into_share(mut self) -> Share {
        self.share.resize(self.spent);
        self.share
    }
}
