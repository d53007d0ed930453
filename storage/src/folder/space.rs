//! Tracks the free disk space, and refuses records that would eat into `data.reserve`. The reserve
//! lets a broker on a full disk still expire, trim and restart.
//!
//! The reserve is no help when another program fills the disk. So a part of it is also held as a
//! file, the *ballast*, which is deleted when next to nothing is left.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tidelog_config::DataSettings;
use tidelog_config::units::{MIB, format_size};
use tidelog_protocol::{ErrorKind, Result};

use crate::log::Store;

const MAX_BALLAST: u64 = 16 * MIB;
/// How much is written before the disk is measured again, which costs one cheap system call.
const MIN_BETWEEN_MEASURES: u64 = 16 << 10;
const MAX_BETWEEN_MEASURES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskState {
    Ok,
    Low,
    Full,
}

pub struct Space {
    store: Arc<Store>,
    reserve: u64,
    warn_free: u64,
    /// What was free when last measured, less what has been claimed since.
    free: AtomicU64,
    /// The size of the last batch that was refused.
    refused: AtomicU64,
    /// The bytes that have been claimed since the disk was last measured.
    claimed: AtomicU64,
    was_claimed: AtomicBool,
    monitor: Mutex<Monitor>,
}

struct Monitor {
    /// Whether the ballast file exists, or `None` while that is not known.
    has_ballast: Option<bool>,
    /// The next warning is logged when fewer bytes than this are free.
    warn_below: u64,
}

fn ballast_bytes(reserve: u64) -> u64 {
    (reserve / 8).min(MAX_BALLAST)
}

/// How much may wait in memory to be written to the segments. Those bytes have no place on the disk yet,
/// so they have to fit where the ballast was, if there is one.
pub fn max_buffered_bytes(settings: &DataSettings) -> u64 {
    Some(ballast_bytes(settings.reserve)).filter(|it| *it > 0).unwrap_or(MAX_BALLAST) / 2
}

impl Space {
    pub fn new(store: &Arc<Store>, settings: &DataSettings) -> Space {
        let &DataSettings { reserve, warn_free, .. } = settings;
        let monitor = Mutex::new(Monitor { has_ballast: None, warn_below: warn_free });
        let (free, refused, claimed, was_claimed) = Default::default();
        Space {
            store: store.clone(),
            reserve,
            warn_free,
            free,
            refused,
            claimed,
            was_claimed,
            monitor,
        }
    }

    /// How many bytes are free. Where the system cannot tell, the estimate stands.
    pub fn measure(&self) -> u64 {
        if let Ok(free) = self.store.env.disk.free_bytes(self.store.root()) {
            let free = free.saturating_sub(self.store.buffered_bytes());
            self.free.store(free, Relaxed);
            self.claimed.store(0, Relaxed);
            // Without a margin, the disk would flip between full and not full with each small
            // batch.
            let margin = if self.store.is_full() { self.ballast_bytes() / 16 } else { 0 };
            let is_full = free <= self.reserve.saturating_add(self.refused.load(Relaxed) + margin);
            match (self.store.set_full(is_full), is_full) {
                (false, _) => {}
                (true, true) => tracing::error!(free, "the disk is full, so records are refused"),
                (true, false) => tracing::info!(free, "the disk has room again"),
            }
        }
        self.free.load(Relaxed)
    }

    /// Whether `bytes` fit above the reserve. Unlike a refused [claim](Space::claim), this does not
    /// make the disk count as full.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.measure() >= self.reserve.saturating_add(bytes)
    }

    pub fn state(&self) -> DiskState {
        match self.measure() {
            _ if self.store.is_full() => DiskState::Full,
            free if free < self.warn_free => DiskState::Low,
            _ => DiskState::Ok,
        }
    }

    /// Takes `bytes` off the estimate, unless that would eat into the reserve.
    pub fn claim(&self, bytes: u64) -> Result<()> {
        self.was_claimed.store(true, Relaxed);
        // Another program may be filling the disk too.
        if self.claimed.fetch_add(bytes, Relaxed)
            > self.ballast_bytes().clamp(MIN_BETWEEN_MEASURES, MAX_BETWEEN_MEASURES)
        {
            self.measure();
        }
        let take = |free: u64| free.checked_sub(bytes).filter(|left| *left >= self.reserve);
        let try_claim = || self.free.fetch_update(Relaxed, Relaxed, take).is_ok();
        if try_claim() {
            return Ok(());
        }
        self.refused.store(bytes.saturating_sub(1), Relaxed);
        self.store.reap(|| true);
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

    /// Whether any record has asked for space since the last call.
    pub(super) fn was_claimed(&self) -> bool {
        self.was_claimed.swap(false, Relaxed)
    }

    /// Warns of a filling disk, and makes or deletes the ballast.
    pub fn maintain(&self) {
        self.free_ballast_if_needed();
        let (free, mut monitor) = (self.measure(), self.monitor.lock());
        if free < monitor.warn_below {
            tracing::warn!(free, reserve = self.reserve, "the disk is filling up");
            monitor.warn_below = free / 2;
        } else if free / 2 >= self.warn_free {
            monitor.warn_below = self.warn_free;
        }
        let (disk, bytes) = (&self.store.env.disk, self.ballast_bytes());
        let has_room = free >= self.reserve.saturating_add(2 * bytes);
        if monitor.has_ballast != Some(true) && bytes > 0 && has_room {
            // Only a restart on a full disk needs the ballast, so a failure is not retried.
            let made = disk.create(&self.ballast()).and_then(|file| file.allocate(bytes));
            made.unwrap_or_else(|error| tracing::warn!(%error, "no disk is held in reserve"));
            monitor.has_ballast = Some(true);
        }
    }

    pub fn free_ballast_if_needed(&self) {
        let (disk, mut monitor) = (&self.store.env.disk, self.monitor.lock());
        if monitor.has_ballast != Some(false)
            && disk.free_bytes(self.store.root()).is_ok_and(|free| free < self.ballast_bytes())
        {
            monitor.has_ballast = disk.remove(&self.ballast()).ok().map(|()| false);
        }
    }

    fn ballast_bytes(&self) -> u64 {
        ballast_bytes(self.reserve)
    }

    fn ballast(&self) -> PathBuf {
        self.store.root().join("ballast")
    }
}
