//! Tells whether the disk is full, failing or slow, so that a cluster can go on without it.
//!
//! While records arrive, a small file is written and synced once a second. The verdict needs no access to
//! the disk, so it is there even when every thread that has touched the disk is stuck.

use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Storage;
use crate::disk;
use crate::log::Store;

const INTERVAL: Duration = Duration::from_secs(1);
/// A disk that takes longer than this for one small write is slow.
const SLOW: Duration = Duration::from_secs(3);
/// A disk in trouble is trusted again after this many probes in a row, each quicker than [`INTERVAL`].
const PROBES_TO_RECOVER: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiskTrouble {
    Full,
    Failing,
    Slow,
}

impl DiskTrouble {
    pub fn as_str(self) -> &'static str {
        match self {
            DiskTrouble::Full => "full",
            DiskTrouble::Failing => "failing",
            DiskTrouble::Slow => "slow",
        }
    }
}

#[derive(Default)]
pub struct Probe {
    /// When the last probe was begun, on the caller's clock.
    began_at: Duration,
    is_running: bool,
    /// How the last probe has ended, until that has been taken in.
    outcome: Option<disk::Result<()>>,
    trouble: Option<DiskTrouble>,
    quick_in_a_row: u32,
}

impl Probe {
    fn blame(&mut self, trouble: DiskTrouble) {
        (self.trouble, self.quick_in_a_row) = (Some(trouble), 0);
    }

    fn take_outcome(&mut self, now: Duration) {
        let took = now.saturating_sub(self.began_at);
        match self.outcome.take() {
            Some(Err(error)) if error.is_disk_full() => self.blame(DiskTrouble::Full),
            Some(Err(_)) => self.blame(DiskTrouble::Failing),
            Some(Ok(())) if took < INTERVAL => self.quick_in_a_row += 1,
            Some(Ok(())) => self.quick_in_a_row = 0,
            None if self.is_running && took > SLOW => self.blame(DiskTrouble::Slow),
            None => {}
        }
        self.trouble.take_if(|_| self.quick_in_a_row >= PROBES_TO_RECOVER);
    }
}

impl Storage {
    /// What is wrong with the disk, if anything. Call this several times a second, with a clock that
    /// stands still while the process is paused. This does not block.
    pub fn check_disk(&self, now: Duration) -> Option<DiskTrouble> {
        let mut probe = self.probe.lock();
        probe.take_outcome(now);
        let trouble = if self.store.is_full() { Some(DiskTrouble::Full) } else { probe.trouble };
        let is_due = !probe.is_running && now >= probe.began_at + INTERVAL;
        if is_due && (probe.trouble.is_some() || self.space.was_claimed()) {
            (probe.began_at, probe.is_running) = (now, true);
            drop(probe);
            let (store, probe) = (self.store.clone(), self.probe.clone());
            self.syncer.run(Box::new(move || run(&store, &probe)));
        }
        trouble
    }
}

fn run(store: &Store, probe: &Mutex<Probe>) {
    let (disk, path) = (&store.env.disk, store.root().join("probe"));
    let write = || {
        let file = disk.open_if_present(&path)?.map_or_else(|| disk.create(&path), Ok)?;
        file.write(0, &[&[0; 512]])?;
        file.sync()
    };
    let outcome = write();
    let mut probe = probe.lock();
    (probe.is_running, probe.outcome) = (false, Some(outcome));
}
