//! What all logs share: the disk, the clock, bounded caches of open files, indexes and entries, the memory
//! for decompression, and a count of what is not synced yet.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use bytes::Bytes;
use lru::LruCache;
use parking_lot::RwLock;

use super::LogId;

use super::clock::GuardedClock;
use super::format::Salt;
use super::index::Index;
use super::read_cache::ReadCache;
use super::reaper::Reaper;
use super::tally::Tally;
use super::unpack::Unpacker;
use crate::disk::{Env, Error, File, Result};
use crate::meters::{Histogram, StorageMeters};

/// How many indexes stay loaded. Each is a memory map, unless its file could not be written.
const CACHED_INDEXES: usize = 1024;

#[derive(Default)]
pub struct StoreLimits {
    pub open_files: usize,
    /// The memory for batches that are being decompressed.
    pub unpack_bytes: usize,
    pub read_cache_bytes: u64,
    /// The most that may wait in memory to be written to the segments.
    pub buffered_bytes: u64,
}

pub struct Store {
    pub env: Env,
    pub clock: Arc<GuardedClock>,
    pub meters: Arc<StorageMeters>,
    pub unpacker: Unpacker,
    root: Arc<Path>,
    pub(super) files: Cache<Arc<dyn File>>,
    pub(super) indexes: Cache<Index<Bytes>>,
    pub(crate) read_cache: ReadCache,
    pub(super) reaper: Reaper,
    next_key: AtomicU64,
    /// For each log that has been emptied, the first key that was given out afterwards.
    emptied: RwLock<BTreeMap<LogId, u64>>,
    pub(super) unsynced_bytes: Tally,
    pub(super) unsynced_files: Tally,
    /// The bytes that wait in memory for the journal's next write.
    pub(super) backlog_bytes: Tally,
    /// The bytes that wait in memory to be written to their segments.
    pub(super) buffered_bytes: Tally,
    pub(super) max_buffered_bytes: u64,
    is_full: AtomicBool,
    failed_syncs: AtomicU64,
    /// How many producers the logs remember between them.
    pub(super) producers: Arc<AtomicUsize>,
}

impl Store {
    pub fn new(env: Env, root: &Path, limits: StoreLimits) -> Arc<Store> {
        Arc::new(Store {
            clock: Arc::new(GuardedClock::new(env.clock.clone())),
            env,
            meters: Arc::default(),
            unpacker: Unpacker::new(limits.unpack_bytes),
            root: root.into(),
            files: Cache::new(limits.open_files),
            read_cache: ReadCache::new(limits.read_cache_bytes),
            indexes: Cache::new(CACHED_INDEXES),
            reaper: Reaper::default(),
            next_key: AtomicU64::new(0),
            emptied: RwLock::default(),
            unsynced_bytes: Tally::default(),
            unsynced_files: Tally::default(),
            backlog_bytes: Tally::default(),
            buffered_bytes: Tally::default(),
            max_buffered_bytes: limits.buffered_bytes,
            is_full: AtomicBool::new(false),
            failed_syncs: AtomicU64::new(0),
            producers: Arc::default(),
        })
    }

    /// The data folder.
    pub fn root(&self) -> &Arc<Path> {
        &self.root
    }

    /// The folder that holds every log's folder.
    pub fn logs_folder(&self) -> PathBuf {
        self.root.join("logs")
    }

    /// The folder that holds every key index's folder.
    pub fn keys_folder(&self) -> PathBuf {
        self.root.join("keys")
    }

    pub fn folder(&self, log: LogId) -> PathBuf {
        self.logs_folder().join(log.to_string())
    }

    /// Keeps a damaged log out of service across restarts, since recovery would not read the damaged
    /// part. The internal logs need no such mark, because every start reads them whole.
    pub(super) fn quarantine(&self, log: LogId, cause: &Error) -> Result<()> {
        if log.is_internal() || matches!(cause, Error::NewerFormat { .. }) {
            return Ok(());
        }
        let path = self.folder(log).join(super::QUARANTINE);
        self.env.disk.replace_atomically(&path, &[cause.to_string().as_bytes()]).map(drop)
    }

    /// How many bytes wait for a sync, over all logs.
    pub fn unsynced_bytes(&self) -> u64 {
        self.unsynced_bytes.total()
    }

    /// How many of those the file system has not been given yet.
    pub fn buffered_bytes(&self) -> u64 {
        self.buffered_bytes.total()
    }

    pub(super) fn may_buffer(&self, bytes: u64) -> bool {
        self.buffered_bytes() + bytes <= self.max_buffered_bytes
    }

    /// How many files wait for a sync, and are held open until then.
    pub fn unsynced_files(&self) -> u64 {
        self.unsynced_files.total()
    }

    /// Whether records are being refused because the disk is full. Freeing any space is then
    /// urgent.
    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Returns true if this changes the state.
    pub fn set_full(&self, is_full: bool) -> bool {
        self.is_full() != is_full && self.is_full.swap(is_full, Relaxed) != is_full
    }

    /// Gives back the space of deleted segments, a little at a time unless `is_urgent`.
    pub fn reap(&self, is_urgent: impl Fn() -> bool) {
        self.reaper.reap(&self.env, is_urgent);
    }

    /// Closes the files, and unmaps the indexes, that nobody has used since the last call.
    pub fn close_unused(&self) {
        self.files.drop_unused();
        self.indexes.drop_unused();
    }

    /// Syncs a file, and adds the time that took to `times`.
    pub(super) fn sync(&self, file: &dyn File, times: &Histogram) -> Result<()> {
        let (began, outcome) = (self.env.clock.elapsed(), file.sync());
        times.observe(self.env.clock.elapsed() - began);
        outcome.inspect_err(|_| _ = self.failed_syncs.fetch_add(1, Relaxed))
    }

    /// How many syncs have failed. Each may have dropped what its file held unsynced.
    pub(super) fn failed_syncs(&self) -> u64 {
        self.failed_syncs.load(Relaxed)
    }

    /// Makes the log's present segments give up their files' names, which new segments may take.
    pub(crate) fn disown_segments(&self, log: LogId) {
        self.emptied.write().insert(log, self.next_key.load(Relaxed));
    }

    /// Runs `remove`, unless the segment with this key has been disowned.
    pub(super) fn if_owned(&self, log: LogId, key: CacheKey, remove: impl FnOnce()) {
        let emptied = self.emptied.read();
        if emptied.get(&log).is_none_or(|first| key.0 >= *first) {
            remove();
        }
    }
    pub(super) fn new_salt(&self) -> Salt {
        Salt(self.env.random.bits() as u32)
    }

    pub(super) fn new_key(&self) -> CacheKey {
        CacheKey(self.next_key.fetch_add(1, Relaxed))
    }
}

/// Names one segment in the caches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CacheKey(u64);

/// A least-recently-used cache. Only an item's first use after each call of [`Cache::drop_unused`]
/// updates its rank, so all other uses need only the read lock. No file is opened or closed under
/// the lock.
pub(super) struct Cache<T>(RwLock<LruCache<CacheKey, Cached<T>>>);

struct Cached<T> {
    value: T,
    /// Whether the value has been used since the last [`Cache::drop_unused`].
    was_used: bool,
}

impl<T: Clone> Cache<T> {
    fn new(capacity: usize) -> Cache<T> {
        Cache(RwLock::new(LruCache::new(NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN))))
    }

    pub fn get(&self, key: CacheKey) -> Option<T> {
        if let Cached { value, was_used: true } = self.0.read().peek(&key)? {
            return Some(value.clone());
        }
        let mut all = self.0.write();
        let cached = all.get_mut(&key)?;
        cached.was_used = true;
        Some(cached.value.clone())
    }

    pub fn get_or_load(&self, key: CacheKey, load: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let value = load()?;
        let _evicted = self.0.write().push(key, Cached { value: value.clone(), was_used: true });
        Ok(value)
    }

    pub fn forget(&self, key: CacheKey) -> Option<T> {
        self.0.write().pop(&key).map(|cached| cached.value)
    }

    fn drop_unused(&self) {
        let (mut unused, mut all) = (Vec::new(), self.0.write());
        while all.peek_lru().is_some_and(|(_, it)| !it.was_used) {
            unused.push(all.pop_lru());
        }
        all.iter_mut().for_each(|(_, it)| it.was_used = false);
        drop(all);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_went_unused_from_one_sweep_to_the_next_is_dropped() {
        let (cache, [idle, busy]) = (Cache::new(10), [0, 1].map(CacheKey));
        [idle, busy].into_iter().for_each(|key| cache.get_or_load(key, || Ok(())).unwrap());
        cache.drop_unused();
        assert_eq!(cache.get(busy), Some(()));
        cache.drop_unused();
        assert_eq!([cache.get(idle), cache.get(busy)], [None, Some(())]);
    }
}
