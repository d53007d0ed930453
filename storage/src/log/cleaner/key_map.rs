//! The latest offset of each key, in a fixed amount of memory.
//!
//! A key is identified by its SipHash under a secret, of which 96 bits are stored and the other 32 choose
//! the slot. So no producer can make two keys collide, and a collision by chance is too unlikely to matter.

use siphasher::sip128::SipHasher13;
use tidelog_protocol::batch::Record;
use tidelog_protocol::{Offset, Result};

/// How many slots are fetched from memory side by side.
const PREFETCHED: usize = 32;

/// Three words of the hash, and one more than the distance from the first offset. An empty slot is all zeros.
type Slot = [u32; 4];

/// An open-addressed table that is never more than four fifths full.
pub struct KeyMap {
    hasher: SipHasher13,
    slots: Vec<Slot>,
    room: usize,
    /// The first offset that was inserted.
    base: Option<Offset>,
}

impl KeyMap {
    /// The memory that a map for this many keys needs.
    pub fn bytes_for(keys: u64) -> usize {
        let slots = usize::try_from(keys + keys / 4 + 2).unwrap_or(usize::MAX);
        slots.saturating_mul(size_of::<Slot>())
    }

    /// A map for up to `keys` keys, or as many as fit in `budget` bytes.
    pub fn new(keys: u64, budget: usize, secret: u128) -> KeyMap {
        let len = KeyMap::bytes_for(keys).min(budget) / size_of::<Slot>();
        let len = len.clamp(2, u32::MAX as usize);
        let hasher = SipHasher13::new_with_key(&secret.to_le_bytes());
        KeyMap { hasher, slots: vec![[0; 4]; len], room: len * 4 / 5, base: None }
    }

    /// Records that `key` was seen at `offset`, which is later than all earlier ones. Returns false if the
    /// map has no room for the key, or cannot reach that far past its first offset.
    #[must_use]
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let distance = offset.since(*self.base.get_or_insert(offset));
        let Ok(place) = u32::try_from(distance + 1) else { return false };
        let (at, [a, b, c]) = self.find(key);
        if self.slots[at][3] == 0 {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.slots[at] = [a, b, c, place];
        true
    }

    pub fn latest(&self, key: &[u8]) -> Option<Offset> {
        let distance = self.slots[self.find(key).0][3].checked_sub(1)?;
        Some(self.base? + distance.into())
    }

    /// The slot that holds `key` or would take it, and the part of the key's hash that is stored.
    fn find(&self, key: &[u8]) -> (usize, [u32; 3]) {
        let hash = self.hasher.hash(key).as_u128();
        let stored = [32, 64, 96].map(|shift| (hash >> shift) as u32);
        let mut at = self.first_slot(hash);
        while self.slots[at][3] != 0 && self.slots[at][..3] != stored {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        (at, stored)
    }

    fn first_slot(&self, hash: u128) -> usize {
        ((u64::from(hash as u32) * self.slots.len() as u64) >> 32) as usize
    }
}

/// Runs ahead of a loop over a batch's records, and brings their keys' slots into the processor's cache.
///
/// A large map misses that cache for nearly every key. A loop that only reads slots waits for many
/// misses at once, whereas the cleaner's own would wait for each in turn.
pub struct Prefetcher<I> {
    ahead: I,
    steps: usize,
}

impl<'a, I: Iterator<Item = Result<Record<'a>>>> Prefetcher<I> {
    pub fn new(records: I) -> Self {
        Prefetcher { ahead: records, steps: 0 }
    }

    /// Call this before each record.
    pub fn step(&mut self, map: &KeyMap) {
        if self.steps.is_multiple_of(PREFETCHED) {
            let mut places = [0; PREFETCHED];
            for (place, record) in places.iter_mut().zip(&mut self.ahead) {
                let key = record.ok().and_then(|it| it.key).unwrap_or_default();
                *place = map.first_slot(map.hasher.hash(key).as_u128());
            }
            std::hint::black_box(places.map(|at| map.slots[at][3]));
        }
        self.steps += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_too_far_past_the_first_is_left_for_the_next_pass() {
        let (mut map, first) = (KeyMap::new(10, 1 << 10, 0), Offset(1 << 40));
        let furthest = first + u64::from(u32::MAX - 1);
        assert!(map.insert(b"a", first) && map.insert(b"b", furthest));
        assert!(!map.insert(b"a", furthest + 1));
        assert_eq!(
            [b"a", b"b", b"c"].map(|it| map.latest(it)),
            [Some(first), Some(furthest), None]
        );
    }
}
