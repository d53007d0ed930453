//! Entries that have been read from the segments and verified, for readers who are behind the tail.
//!
//! A *chunk* is the result of one read. It is kept for one of two reasons. Either it has been read ahead
//! for a reader who is about to ask, or two readers have wanted it, so that more may. A chunk that only one
//! reader has wanted is remembered without its entries, which lets that reader reuse warm memory.
//!
//! A segment's bytes never change, and a segment that is opened again gets a new key. So nothing here
//! can be out of date.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tidelog_protocol::Offset;

use super::Entry;
use super::store::CacheKey;

/// A read that is smaller than the limit divided by this is not worth keeping.
const MAX_CHUNKS: u64 = 1024;

/// A segment, and the offset at which a chunk of it ends.
type Key = (CacheKey, Offset);

pub struct ReadCache {
    limit: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    chunks: BTreeMap<Key, Chunk>,
    /// The chunks that are not awaited, in the order in which they give up their room.
    used: VecDeque<Key>,
    /// The size of all chunks, with or without their entries.
    bytes: u64,
}

struct Chunk {
    start: Offset,
    bytes: u64,
    entries: Option<Arc<[Entry]>>,
    /// Whether it has been read ahead, and its reader has yet to come.
    is_awaited: bool,
    is_shared: bool,
    /// Whether it was here already at the last call of [`ReadCache::age`].
    is_old: bool,
}

impl State {
    fn chunk_at(&mut self, segment: CacheKey, offset: Offset) -> Option<(Key, &mut Chunk)> {
        let mut later = self.chunks.range_mut((segment, offset + 1)..=(segment, Offset(u64::MAX)));
        later.next().map(|(key, chunk)| (*key, chunk)).filter(|(_, chunk)| chunk.start <= offset)
    }

    fn remove(&mut self, key: Key) -> Option<Chunk> {
        self.chunks.remove(&key).inspect(|chunk| self.bytes -= chunk.bytes)
    }
}

impl ReadCache {
    pub fn new(limit: u64) -> ReadCache {
        ReadCache { limit, state: Mutex::default() }
    }

    /// The cached entries from the one that holds `from`. They fill at most `max_bytes`, except that the
    /// first comes whatever its size.
    pub fn read(&self, segment: CacheKey, from: Offset, max_bytes: u64) -> Option<Vec<Entry>> {
        let mut state = self.state.lock();
        let (key, chunk) = state.chunk_at(segment, from)?;
        let cached = chunk.entries.clone()?;
        let rest = &cached[cached.partition_point(|it| it.head.batch.end_offset() <= from)..];
        let mut bytes = 0;
        let fitting = rest.iter().take_while(|entry| {
            bytes += entry.head.entry_len();
            bytes <= max_bytes
        });
        let count = fitting.count().max(1);
        if chunk.is_awaited && count == rest.len() {
            chunk.is_awaited = false;
            chunk.entries.take_if(|_| !chunk.is_shared);
            state.used.push_back(key);
        }
        drop(state);
        Some(rest[..count].to_vec())
    }

    /// Whether `bytes` from `from` on are worth reading ahead, and would find room.
    pub fn wants_ahead(&self, segment: CacheKey, from: Offset, bytes: u64) -> bool {
        let state = &mut *self.state.lock();
        let used = state.used.iter().filter_map(|key| state.chunks.get(key)).map(|it| it.bytes);
        let awaited = state.bytes.saturating_sub(used.sum());
        (self.limit / MAX_CHUNKS..=self.limit.saturating_sub(awaited)).contains(&bytes)
            && state.chunk_at(segment, from).is_none_or(|(_, chunk)| chunk.entries.is_none())
    }

    /// Takes note of `entries`, which have just been read from the file at `from`.
    pub fn add(&self, segment: CacheKey, from: Offset, entries: &[Entry], is_awaited: bool) {
        let bytes = entries.iter().map(|it| it.head.entry_len()).sum();
        let is_worth_it = (self.limit / MAX_CHUNKS..=self.limit).contains(&bytes);
        let Some(last) = entries.last().filter(|_| is_worth_it) else { return };
        let (key, mut state) = ((segment, last.head.batch.end_offset()), self.state.lock());
        let is_shared = state.chunk_at(segment, from).is_some();
        // Freeing memory can be slow, so the evicted chunks are dropped after the lock is released.
        let mut evicted = Vec::from_iter(state.remove(key));
        if !evicted.is_empty() {
            state.used.retain(|it| *it != key);
        }
        while state.bytes + bytes > self.limit
            && let Some(oldest) = state.used.pop_front()
        {
            evicted.extend(state.remove(oldest));
        }
        if state.bytes + bytes <= self.limit {
            let entries = (is_awaited || is_shared).then(|| entries.into());
            let chunk = Chunk { start: from, bytes, entries, is_awaited, is_shared, is_old: false };
            state.chunks.insert(key, chunk);
            state.used.extend((!is_awaited).then_some(key));
            state.bytes += bytes;
        }
        drop(state);
    }

    /// Forgets the chunks that were already here at the last call.
    pub fn age(&self) {
        let mut guard = self.state.lock();
        let State { chunks, used, bytes } = &mut *guard;
        let old = chunks.extract_if(.., |_, chunk| std::mem::replace(&mut chunk.is_old, true));
        let old = Vec::from_iter(old);
        *bytes -= old.iter().map(|(_, chunk)| chunk.bytes).sum::<u64>();
        used.retain(|key| chunks.contains_key(key));
        drop(guard);
    }
}
