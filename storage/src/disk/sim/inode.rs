//! One simulated file: what the page cache holds, and what the disk does.

use std::collections::BTreeSet;

/// Smaller than any real sector, so that small test data tears in many places.
pub const SECTOR: usize = 128;

#[derive(Default)]
pub struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
    has_failed: bool,
    /// The size that it was given without any bytes, which therefore takes no memory.
    allocated: u64,
}

impl Inode {
    pub fn bytes(&self) -> &[u8] {
        &self.cached
    }

    pub fn size(&self) -> u64 {
        self.allocated.max(self.cached.len() as u64)
    }

    /// How much of the disk it takes.
    pub fn space(&self) -> u64 {
        self.size().next_multiple_of(SECTOR as u64)
    }

    pub fn allocate(&mut self, len: u64) {
        self.allocated = self.allocated.max(len);
    }

    pub fn write(&mut self, position: usize, bytes: &[u8]) {
        let end = position + bytes.len();
        self.cached.resize(self.cached.len().max(end), 0);
        self.cached[position..end].copy_from_slice(bytes);
        self.dirty_sectors.extend(position / SECTOR..end.div_ceil(SECTOR));
    }

    pub fn truncate(&mut self, len: usize) {
        if self.allocated > 0 {
            self.allocated = len as u64;
        } else {
            self.cached.resize(len, 0);
        }
    }

    pub fn sync(&mut self) {
        self.write_out(self.cached.len(), || true);
    }

    /// As on Linux, the pages stay readable but count as clean, so no later sync writes them.
    pub fn fail_sync(&mut self) {
        self.dirty_sectors.clear();
        self.has_failed = true;
    }

    /// Drops the clean pages, which differ from the disk only after a failed sync. Tells whether any
    /// did.
    pub fn evict(&mut self) -> bool {
        if !self.has_failed {
            return false;
        }
        let mut is_changed = false;
        for (index, sector) in self.cached.chunks_mut(SECTOR).enumerate() {
            let stored = self.durable.iter().skip(index * SECTOR).chain(std::iter::repeat(&0));
            if !self.dirty_sectors.contains(&index) {
                for (cached, stored) in sector.iter_mut().zip(stored) {
                    is_changed |= std::mem::replace(cached, *stored) != *stored;
                }
            }
        }
        is_changed
    }

    pub fn cut_power(&mut self, rng: &mut fastrand::Rng, survival: f64) {
        let (old, new) = (self.durable.len(), self.cached.len());
        let len = match rng.u8(..3) {
            0 if rng.f64() >= survival => old,
            1 => rng.usize(old.min(new)..=old.max(new)),
            _ => new,
        };
        self.write_out(len, || rng.f64() < survival);
        self.cached.clone_from(&self.durable);
    }

    pub fn tamper(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        change(&mut self.cached);
        self.durable = self.cached.clone();
    }

    fn write_out(&mut self, len: usize, mut survives: impl FnMut() -> bool) {
        self.durable.resize(len, 0);
        for sector in std::mem::take(&mut self.dirty_sectors) {
            let range = sector * SECTOR..((sector + 1) * SECTOR).min(len).min(self.cached.len());
            if survives() && !range.is_empty() {
                self.durable[range.clone()].copy_from_slice(&self.cached[range]);
            }
        }
    }
}
