//! Finds a key's latest record in a partition, and keeps the index that makes that quick.
//!
//! The index is a cache: losing it changes how long a look-up takes, never its answer. It consists
//! of a few [files](KeyRun) for consecutive ranges of offsets, each over twice the size of the
//! next. A background task adds to them, and a look-up reads whatever the log has past the last
//! one. Compaction moves no offset, so it leaves the files as they are.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use tidelog_protocol::{ErrorKind, Isolation, Offset, Result};

use super::key_index::end_of;
use super::{Replica, Snapshot, Storage};
use crate::disk::{self, Disk};
use crate::log::{KeyRun, KeyedRecord, MAX_GATHERED, PAIRS_IN_BLOCK, RunHeader};

/// Up to this many bytes are quicker to read from the log than to look up, so they get no file.
const MAX_UNINDEXED_BYTES: u64 = 16 << 10;

/// What the index knows of some keys.
pub(super) struct Indexed<'a> {
    pub snapshot: Snapshot<'a>,
    /// The records from here on are not in the index.
    pub end: Offset,
    /// The last offset below `end` of each key that was asked for.
    pub offsets: Vec<Option<Offset>>,
}

/// What one update of a partition's index has achieved.
enum Progress {
    /// The index covers as much as the background task set out to add.
    UpToDate,
    /// A file was added, and more records are still to be indexed.
    Behind,
    /// The disk has no room for a file, so the next round tries again.
    NoRoom,
}

/// The last offset that `runs` have for `key`. The files share a secret, so one hash serves them
/// all.
fn find(disk: &dyn Disk, runs: &[KeyRun], key: &[u8]) -> disk::Result<Option<Offset>> {
    let Some(hash) = runs.first().map(|it| it.header.hash(key)) else { return Ok(None) };
    runs.iter().rev().find_map(|it| it.find(disk, hash).transpose()).transpose()
}

/// The files up to the first that indexes records which the log has since lost.
fn valid_runs<'a>(runs: &'a [KeyRun], replica: &Replica, snapshot: &Snapshot) -> &'a [KeyRun] {
    let holds = |KeyRun { header: RunHeader { offsets, epoch, .. }, .. }: &&KeyRun| {
        offsets.end <= snapshot.view.end
            && *epoch <= snapshot.epoch
            && replica.truncate_to_epoch(offsets.end, *epoch) == Ok(offsets.end)
    };
    &runs[..runs.iter().take_while(holds).count()]
}

impl Storage {
    fn keys_folder(&self, replica: &Replica) -> PathBuf {
        self.store.keys_folder().join(replica.id.to_string())
    }

    /// Asks the index for each of `keys`.
    pub(super) fn look_up<'a, 'k>(
        &self,
        replica: &'a Replica,
        isolation: Isolation,
        keys: impl ExactSizeIterator<Item = &'k [u8]>,
    ) -> Result<Indexed<'a>> {
        let (disk, count) = (&*self.store.env.disk, keys.len());
        replica.keys.load(disk, &self.keys_folder(replica));
        let runs = replica.keys.runs.read();
        let snapshot = replica.snapshot_for(isolation)?;
        let runs = valid_runs(runs.as_deref().unwrap_or_default(), replica, &snapshot);
        Ok(match keys.map(|key| find(disk, runs, key)).collect() {
            Ok(offsets) => Indexed { snapshot, end: end_of(runs), offsets },
            Err(error) => {
                replica.keys.report_damage(replica.id, &error);
                Indexed { snapshot, end: Offset(0), offsets: vec![None; count] }
            }
        })
    }

    /// The last committed record with this key that has not expired. It may be a tombstone.
    pub fn latest(&self, replica: &Replica, key: &[u8]) -> Result<Option<KeyedRecord>> {
        let Indexed { snapshot, end, offsets } =
            self.look_up(replica, Isolation::Committed, [key].into_iter())?;
        snapshot.read(|view| match (view.last_with_key(end..view.end, key)?, offsets[0]) {
            // If that record has gone, then so have all earlier ones with its key.
            (None, Some(offset)) => view.last_with_key(offset..offset + 1, key),
            (found, _) => Ok(found),
        })
    }

    /// Removes every index but those of `replicas`.
    pub fn sweep_keys<'a>(&self, replicas: impl Iterator<Item = &'a Replica>) -> Result<()> {
        let (disk, root) = (&*self.store.env.disk, self.store.keys_folder());
        let mut others = BTreeMap::from_iter(disk.list(&root).map_err(failed)?);
        if !others.is_empty() {
            replicas.for_each(|replica| _ = others.remove(&replica.id.to_string()));
        }
        others.keys().try_for_each(|name| disk.remove(&root.join(name))).map_err(failed)
    }

    /// Brings the indexes of `replicas` up to date, one file for each at a time. An idle partition
    /// costs no lock and no I/O.
    pub fn index_keys<'a>(&self, replicas: impl Iterator<Item = &'a Replica>) -> Result<()> {
        // A busy partition always has more to index, so each stops at its present last stable
        // offset.
        let mut behind = Vec::from_iter(replicas.filter_map(|replica| {
            let changes = replica.keys.pending_changes.load(Acquire);
            let marks = (changes > 0).then(|| replica.watermarks()).filter(|it| it.serving)?;
            Some((replica, changes, marks.last_stable))
        }));
        let mut outcome = Ok(());
        while !behind.is_empty() && !self.stopping.load(Relaxed) {
            for (replica, changes, goal) in std::mem::take(&mut behind) {
                match self.update_index(replica, goal) {
                    Ok(Progress::UpToDate) => {
                        _ = replica.keys.pending_changes.fetch_sub(changes, Relaxed)
                    }
                    Ok(Progress::Behind) => behind.push((replica, changes, goal)),
                    Ok(Progress::NoRoom) => {}
                    Err(error) => outcome = Err(error),
                }
            }
        }
        outcome
    }

    /// Adds at most one file to the index, on the way to covering the offsets below `goal`.
    fn update_index(&self, replica: &Replica, goal: Offset) -> Result<Progress> {
        replica.keys.load(&*self.store.env.disk, &self.keys_folder(replica));
        let snapshot = replica.snapshot()?;
        let runs = self.prune_runs(replica, &snapshot).map_err(failed)?;
        if snapshot.read(|view| view.has_at_most(end_of(&runs), MAX_UNINDEXED_BYTES))? {
            return Ok(Progress::UpToDate);
        }
        if !self.space.has_room_for(KeyRun::len_of(MAX_GATHERED as u64)) {
            return Ok(Progress::NoRoom);
        }
        let start = snapshot.view.start;
        let new = self.gather_run(replica, snapshot, &runs)?;
        let end = new.header.offsets.end;
        self.merge_runs(replica, runs, new, start).map_err(failed)?;
        Ok(if end < goal { Progress::Behind } else { Progress::UpToDate })
    }

    /// Removes the files that are of no more use, and returns the rest.
    fn prune_runs(&self, replica: &Replica, snapshot: &Snapshot) -> disk::Result<Vec<KeyRun>> {
        let mut runs = replica.keys.runs.read().clone().unwrap_or_default();
        // Deleted keys stay in the index, so an index that consists mostly of them is made again.
        let is_bloated = runs.iter().map(|it| it.pairs).sum::<u64>()
            > 3 * snapshot.view.most_records() + PAIRS_IN_BLOCK;
        let is_damaged = replica.keys.is_damaged.swap(false, Relaxed);
        let kept =
            if is_bloated || is_damaged { 0 } else { valid_runs(&runs, replica, snapshot).len() };
        runs.truncate(kept);
        replica.keys.replace(&*self.store.env.disk, kept, None)?;
        Ok(runs)
    }

    /// Writes a file for some of the records that follow `runs`.
    fn gather_run(&self, replica: &Replica, snapshot: Snapshot, runs: &[KeyRun]) -> Result<KeyRun> {
        let (disk, folder) = (&*self.store.env.disk, self.keys_folder(replica));
        let secret =
            runs.first().map_or_else(|| self.store.env.random.bits(), |it| it.header.secret);
        let mut header =
            RunHeader { offsets: end_of(runs)..end_of(runs), epoch: snapshot.epoch, secret };
        let pairs = snapshot.read(|view| view.gather_keys(&mut header, self.pace_indexing()))?;
        // The snapshot would keep deleted segments on the disk while the file is written.
        drop(snapshot);
        disk.create_folder(&self.store.keys_folder()).map_err(failed)?;
        disk.create_folder(&folder).map_err(failed)?;
        KeyRun::write(disk, &folder, header, pairs.into_iter().map(Ok), self.pace_indexing())
            .map_err(failed)
    }

    /// Puts `new` in service after `runs`, and merges until each file is over twice the size of the
    /// next. A merge leaves out the offsets below `start`.
    fn merge_runs(
        &self,
        replica: &Replica,
        mut runs: Vec<KeyRun>,
        mut new: KeyRun,
        start: Offset,
    ) -> disk::Result<()> {
        let disk = &*self.store.env.disk;
        replica.keys.replace(disk, runs.len(), Some(new.clone()))?;
        while let Some(older) = runs.pop()
            && older.pairs <= 2 * new.pairs
            && !self.stopping.load(Relaxed)
            && self.space.has_room_for(KeyRun::len_of(older.pairs + new.pairs))
        {
            new = match older.merge(&new, disk, start, self.pace_indexing()) {
                Err(error) if error.is_damage() || error.is_not_found() => {
                    replica.keys.report_damage(replica.id, &error);
                    break;
                }
                merged => merged?,
            };
            replica.keys.replace(disk, runs.len(), Some(new.clone()))?;
        }
        Ok(())
    }
}

fn failed(cause: disk::Error) -> tidelog_protocol::Error {
    ErrorKind::Unavailable
        .because(format!("look-ups by key are slower until their index can be written: {cause}"))
}
