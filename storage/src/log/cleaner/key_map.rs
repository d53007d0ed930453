//! The latest offset of each key, in a fixed amount of memory.
//!
//! A key is identified by its 128-bit SipHash under a secret. So no producer can make two keys
//! collide, and a collision by chance is too unlikely to matter.

use siphasher::sip128::SipHasher13;
use tidelog_protocol::Offset;

/// The hash's two halves, and the offset plus one. An empty slot is all zeros.
type Slot = [u64; 3];

/// An open-addressed table that is never more than four fifths full.
pub struct KeyMap {
    hasher: SipHasher13,
    slots: Vec<Slot>,
    room: usize,
}

impl KeyMap {
    /// A map for up to `keys` keys, or as many as fit in `budget` bytes.
    pub fn new(keys: u64, budget: usize, secret: u128) -> KeyMap {
        let wanted = usize::try_from(keys + keys / 4 + 2).unwrap_or(usize::MAX);
        let len = wanted.min(budget / size_of::<Slot>()).max(2);
        let hasher = SipHasher13::new_with_key(&secret.to_le_bytes());
        KeyMap { hasher, slots: vec![[0; 3]; len], room: len * 4 / 5 }
    }

    /// Records that `key` was seen at `offset`. Returns false if the key is new and the map is
    /// full.
    #[must_use]
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let (at, [low, high]) = self.find(key);
        if self.slots[at][2] == 0 {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.slots[at] = [low, high, offset.0 + 1];
        true
    }

    pub fn latest(&self, key: &[u8]) -> Option<Offset> {
        self.slots[self.find(key).0][2].checked_sub(1).map(Offset)
    }

    /// The slot that holds `key` or would take it, and the key's hash.
    fn find(&self, key: &[u8]) -> (usize, [u64; 2]) {
        let hash: [u64; 2] = self.hasher.hash(key).as_u64().into();
        let mut at = (hash[0] % self.slots.len() as u64) as usize;
        while self.slots[at][2] != 0 && self.slots[at][..2] != hash {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        (at, hash)
    }
}
