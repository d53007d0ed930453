//! Finds a key's latest record in a partition, and keeps the index that makes that quick.
//!
//! The index is a cache: losing it changes how long a look-up takes, never its answer. It is a few
//! [files](KeyRun) for stretches that follow one another, each over twice the size of the next. A chore
//! adds to them, and a look-up reads whatever the log has past the last. Compaction moves no offset, so
//! it leaves them as they are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::RwLock;
use tidelog_protocol::{ErrorKind, Isolation, Offset, Result};

use super::{Replica, Snapshot, Storage};
use crate::disk::{self, Disk};
use crate::log::{Found, KeyRun, MAX_GATHERED, PAIRS_IN_BLOCK, RunHeader};
use crate::partition::Watermarks;

/// So little is read sooner than it is looked up.
const MAX_UNINDEXED_BYTES: u64 = 16 << 10;

pub struct Keys {
    /// `None` until the folder has been read. After that only the chore changes it.
    runs: RwLock<Option<Vec<KeyRun>>>,
    /// How many reasons for a turn have come up, and have not been settled by one.
    unsettled: AtomicU64,
    is_damaged: AtomicBool,
}

/// What the index knows of some keys.
pub(super) struct Indexed<'a> {
    pub snapshot: Snapshot<'a>,
    /// The records from here on are not in the index.
    pub end: Offset,
    /// The last offset of each key before that.
    pub offsets: Vec<Option<Offset>>,
}

/// How a partition's turn ended.
enum Turn {
    /// The index has all that it needs of what the chore set out to add.
    Settled,
    /// A file was added, and there is more.
    Behind,
    /// The disk has no room for a file, so the next round tries again.
    NoRoom,
}

impl Keys {
    pub fn new() -> Keys {
        Keys { runs: RwLock::default(), unsettled: AtomicU64::new(1), is_damaged: false.into() }
    }

    /// Takes note of watermarks that have just been published.
    pub fn notice(&self, old: &Watermarks, new: &Watermarks) {
        if (old.start, old.last_stable, old.epoch) != (new.start, new.last_stable, new.epoch) {
            self.unsettled.fetch_add(1, Release);
        }
    }

    fn load(&self, disk: &dyn Disk, folder: &Path) {
        if self.runs.read().is_none() {
            self.runs.write().get_or_insert_with(|| read_folder(disk, folder));
        }
    }

    fn condemn(&self, replica: &Replica, error: &disk::Error) {
        if !self.is_damaged.swap(true, Relaxed) {
            tracing::warn!(log = %replica.id, %error, "a key index is made again");
        }
        self.unsettled.fetch_add(1, Release);
    }

    /// Leaves the first `count` files, and then `new`.
    fn replace(&self, disk: &dyn Disk, count: usize, new: Option<KeyRun>) -> disk::Result<()> {
        let mut runs = self.runs.write();
        let runs = runs.get_or_insert_default();
        let old: Vec<_> = runs.splice(count.min(runs.len()).., new).collect();
        old.iter().try_for_each(|it| disk.remove(&it.path))
    }
}

/// The files that follow one another from offset 0. Others are left over from a crash, and go.
fn read_folder(disk: &dyn Disk, folder: &Path) -> Vec<KeyRun> {
    let mut runs: Vec<KeyRun> = Vec::new();
    for (name, _) in disk.list(folder).unwrap_or_default() {
        let follows = |it: &KeyRun| {
            it.scope.offsets.start == end_of(&runs)
                && runs.iter().all(|other| other.scope.secret == it.scope.secret)
        };
        match KeyRun::open(disk, folder.join(&name))
            .ok()
            .filter(|it| name.ends_with(".keys") && follows(it))
        {
            Some(run) => runs.push(run),
            None => drop(disk.remove(&folder.join(name))),
        }
    }
    runs
}

fn end_of(runs: &[KeyRun]) -> Offset {
    runs.last().map_or(Offset(0), |it| it.scope.offsets.end)
}

/// The last offset that `runs` have for `key`. They share a secret, so one hash serves them all.
fn find(disk: &dyn Disk, runs: &[KeyRun], key: &[u8]) -> disk::Result<Option<Offset>> {
    let Some(hash) = runs.first().map(|it| it.scope.hash(key)) else { return Ok(None) };
    runs.iter().rev().find_map(|it| it.find(disk, hash).transpose()).transpose()
}

/// Those before the first that has records which a crash has taken since.
fn sound<'a>(runs: &'a [KeyRun], replica: &Replica, snapshot: &Snapshot) -> &'a [KeyRun] {
    let holds = |KeyRun { scope: RunHeader { offsets, epoch, .. }, .. }: &&KeyRun| {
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
        let runs = sound(runs.as_deref().unwrap_or_default(), replica, &snapshot);
        Ok(match keys.map(|key| find(disk, runs, key)).collect() {
            Ok(offsets) => Indexed { snapshot, end: end_of(runs), offsets },
            Err(error) => {
                replica.keys.condemn(replica, &error);
                Indexed { snapshot, end: Offset(0), offsets: vec![None; count] }
            }
        })
    }

    /// The last committed record with this key that has not expired. It may be a tombstone.
    pub fn latest(&self, replica: &Replica, key: &[u8]) -> Result<Option<Found>> {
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

    /// Brings the indexes of `replicas` up to date in turns. An idle one costs no lock and no I/O.
    pub fn index_keys<'a>(&self, replicas: impl Iterator<Item = &'a Replica>) -> Result<()> {
        // A busy partition always has more, so this stops at the ends that they have now.
        let mut behind = Vec::from_iter(replicas.filter_map(|replica| {
            let reasons = replica.keys.unsettled.load(Acquire);
            let marks = (reasons > 0).then(|| replica.watermarks()).filter(|it| it.serving)?;
            Some((replica, reasons, marks.last_stable))
        }));
        let mut outcome = Ok(());
        while !behind.is_empty() && !self.stopping.load(Relaxed) {
            for (replica, reasons, goal) in std::mem::take(&mut behind) {
                match self.take_turn(replica, goal) {
                    Ok(Turn::Settled) => _ = replica.keys.unsettled.fetch_sub(reasons, Relaxed),
                    Ok(Turn::Behind) => behind.push((replica, reasons, goal)),
                    Ok(Turn::NoRoom) => {}
                    Err(error) => outcome = Err(error),
                }
            }
        }
        outcome
    }

    /// It is no claim, since a refusal of that would have the disk count as full.
    fn has_room_for(&self, pairs: u64) -> bool {
        self.space.measure() >= self.space.reserve().saturating_add(KeyRun::len_of(pairs))
    }

    /// Adds one file if that is worth it, on the way to `goal`.
    fn take_turn(&self, replica: &Replica, goal: Offset) -> Result<Turn> {
        replica.keys.load(&*self.store.env.disk, &self.keys_folder(replica));
        let snapshot = replica.snapshot()?;
        let runs = self.prune_runs(replica, &snapshot).map_err(failed)?;
        if snapshot.read(|view| view.has_at_most(end_of(&runs), MAX_UNINDEXED_BYTES))? {
            return Ok(Turn::Settled);
        }
        if !self.has_room_for(MAX_GATHERED as u64) {
            return Ok(Turn::NoRoom);
        }
        let start = snapshot.view.start;
        let new = self.gather_run(replica, snapshot, &runs)?;
        let end = new.scope.offsets.end;
        self.merge_runs(replica, runs, new, start).map_err(failed)?;
        Ok(if end < goal { Turn::Behind } else { Turn::Settled })
    }

    /// Removes the files that are of no more use, and returns the rest.
    fn prune_runs(&self, replica: &Replica, snapshot: &Snapshot) -> disk::Result<Vec<KeyRun>> {
        let mut runs = replica.keys.runs.read().clone().unwrap_or_default();
        // Keys that have been deleted stay in it, so one that is mostly those is made again.
        let is_bloated = runs.iter().map(|it| it.pairs).sum::<u64>()
            > 3 * snapshot.view.most_records() + PAIRS_IN_BLOCK;
        let is_damaged = replica.keys.is_damaged.swap(false, Relaxed);
        let kept = if is_bloated || is_damaged { 0 } else { sound(&runs, replica, snapshot).len() };
        runs.truncate(kept);
        replica.keys.replace(&*self.store.env.disk, kept, None)?;
        Ok(runs)
    }

    /// Writes a file for some of the records that follow `runs`.
    fn gather_run(&self, replica: &Replica, snapshot: Snapshot, runs: &[KeyRun]) -> Result<KeyRun> {
        let (disk, folder) = (&*self.store.env.disk, self.keys_folder(replica));
        let secret =
            runs.first().map_or_else(|| self.store.env.random.bits(), |it| it.scope.secret);
        let mut scope =
            RunHeader { offsets: end_of(runs)..end_of(runs), epoch: snapshot.epoch, secret };
        let pairs = snapshot.read(|view| view.gather_keys(&mut scope))?;
        // It would keep deleted segments on the disk.
        drop(snapshot);
        disk.create_folder(&self.store.keys_folder()).map_err(failed)?;
        disk.create_folder(&folder).map_err(failed)?;
        KeyRun::write(disk, &folder, scope, pairs.into_iter().map(Ok)).map_err(failed)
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
            && self.has_room_for(older.pairs + new.pairs)
        {
            new = match older.merge(&new, disk, start) {
                Err(error) if error.is_damage() || error.is_not_found() => {
                    replica.keys.condemn(replica, &error);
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
