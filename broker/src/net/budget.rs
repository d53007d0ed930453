//! A limit on the bytes that are being worked on at one time. Past it, work waits its turn.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const UNIT: u64 = 1 << 10;
/// Work this small never waits, so large requests cannot starve it.
const EXEMPT_BYTES: u64 = 16 << 10;

#[derive(Clone)]
pub struct Budget {
    units: Arc<Semaphore>,
    total: u32,
}

/// Gives its bytes back when it is dropped.
pub type Share = Option<OwnedSemaphorePermit>;

impl Budget {
    pub fn new(bytes: u64) -> Budget {
        let total = u32::try_from(bytes.div_ceil(UNIT)).unwrap_or(u32::MAX);
        Budget { units: Arc::new(Semaphore::new(total as usize)), total }
    }

    /// Waits for `bytes`, or for the whole budget if that is less.
    pub async fn take(&self, bytes: u64) -> Share {
        if bytes <= EXEMPT_BYTES {
            return None;
        }
        let units = bytes.div_ceil(UNIT).min(self.total.into()) as u32;
        Some(self.units.clone().acquire_many_owned(units).await.expect("it is never closed"))
    }
}
