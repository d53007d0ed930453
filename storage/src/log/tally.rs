//! Counting the bytes that many owners hold between them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Default)]
pub struct Tally(Arc<AtomicU64>);

/// One owner's part of a [`Tally`], which is taken off it when this is dropped.
pub struct Share {
    tally: Tally,
    bytes: u64,
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn new_share(&self) -> Share {
        Share { tally: self.clone(), bytes: 0 }
    }
}

impl Share {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
        self.tally.0.fetch_add(bytes, Relaxed);
    }

    pub fn subtract(&mut self, bytes: u64) {
        self.bytes -= bytes;
        self.tally.0.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.subtract(self.bytes);
    }
}
