//! Keeps records out of the last of the disk, so that a full one can still be managed.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tidelog_config::units::format_size;
use tidelog_protocol::{ErrorKind, Result};

use crate::log::Store;

pub struct Space {
    store: Arc<Store>,
    reserve: u64,
    /// What was free when last measured, less what has been claimed since.
    free: AtomicU64,
}

impl Space {
    pub fn new(store: &Arc<Store>, reserve: u64) -> Space {
        Space { store: store.clone(), reserve, free: AtomicU64::new(0) }
    }

    /// How many bytes are free. Where the system cannot tell, the estimate stands.
    pub fn measure(&self) -> u64 {
        if let Ok(free) = self.store.env.disk.free_bytes(self.store.root()) {
            self.free.store(free, Relaxed);
        }
        self.free.load(Relaxed)
    }

    /// Takes `bytes` off the estimate, unless that would eat into the reserve.
    pub fn claim(&self, bytes: u64) -> Result<()> {
        let take = |free: u64| free.checked_sub(bytes).filter(|left| *left >= self.reserve);
        let try_claim = || self.free.fetch_update(Relaxed, Relaxed, take).is_ok();
        if try_claim() {
            return Ok(());
        }
        let free = self.measure();
        if try_claim() {
            return Ok(());
        }
        Err(ErrorKind::DiskFull.because(format!(
            "the broker's disk is full: {free} bytes are free, and data.reserve keeps {}; \
             writes resume when there is room",
            format_size(self.reserve)
        )))
    }
}
