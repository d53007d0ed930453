//! The state of one partition's key index: which files it has, and whether it needs an update.

use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::RwLock;
use tidelog_protocol::Offset;

use crate::disk::{self, Disk};
use crate::log::{KeyRun, LogId};
use crate::partition::Watermarks;

pub struct KeyIndex {
    /// `None` until the index's folder has been read. After that only the background task changes it.
    pub runs: RwLock<Option<Vec<KeyRun>>>,
    /// How many changes of the partition still wait for an update of the index.
    pub pending_changes: AtomicU64,
    pub is_damaged: AtomicBool,
}

impl KeyIndex {
    pub fn new() -> KeyIndex {
        KeyIndex { runs: RwLock::default(), pending_changes: 1.into(), is_damaged: false.into() }
    }

    /// Takes note of watermarks that have just been published.
    pub fn notice(&self, old: &Watermarks, new: &Watermarks) {
        if (old.start, old.last_stable, old.epoch) != (new.start, new.last_stable, new.epoch) {
            self.pending_changes.fetch_add(1, Release);
        }
    }

    /// Reads the index's folder, unless that has been done.
    pub fn load(&self, disk: &dyn Disk, folder: &Path) {
        if self.runs.read().is_none() {
            self.runs.write().get_or_insert_with(|| read_folder(disk, folder));
        }
    }

    /// Marks the index as damaged, so that the next update rebuilds all of it.
    pub fn report_damage(&self, log: LogId, error: &disk::Error) {
        if !self.is_damaged.swap(true, Relaxed) {
            tracing::warn!(%log, %error, "a key index is made again");
        }
        self.pending_changes.fetch_add(1, Release);
    }

    /// Has the next update make the whole index again, because the log has been replaced.
    pub fn discard(&self) {
        self.is_damaged.store(true, Relaxed);
        self.pending_changes.fetch_add(1, Release);
    }
    /// Keeps the first `count` files, removes the rest, and adds `new`.
    pub fn replace(&self, disk: &dyn Disk, count: usize, new: Option<KeyRun>) -> disk::Result<()> {
        let mut runs = self.runs.write();
        let runs = runs.get_or_insert_default();
        let old: Vec<_> = runs.splice(count.min(runs.len()).., new).collect();
        old.iter().try_for_each(|it| disk.remove(&it.path))
    }
}

/// Opens the files that follow one another from offset 0, and removes any other, which a crash has
/// left.
fn read_folder(disk: &dyn Disk, folder: &Path) -> Vec<KeyRun> {
    let mut runs: Vec<KeyRun> = Vec::new();
    for (name, _) in disk.list(folder).unwrap_or_default() {
        let follows = |it: &KeyRun| {
            it.header.offsets.start == end_of(&runs)
                && runs.iter().all(|other| other.header.secret == it.header.secret)
        };
        let run = KeyRun::open(disk, folder.join(&name)).ok();
        match run.filter(|it| name.ends_with(".keys") && follows(it)) {
            Some(run) => runs.push(run),
            None => drop(disk.remove(&folder.join(name))),
        }
    }
    runs
}

pub fn end_of(runs: &[KeyRun]) -> Offset {
    runs.last().map_or(Offset(0), |it| it.header.offsets.end)
}
