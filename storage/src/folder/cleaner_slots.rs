//! Limits how many cleanings run at once, and shares the memory for key maps and the free disk among them.
//!
//! Each cleaning can count on a small part of the memory. The rest goes to whichever asks first, so
//! that a large partition gets nearly all of it unless another large one is being cleaned too.

use parking_lot::{Condvar, Mutex};

/// The cleanings' sure parts together are the memory divided by this.
const SURE_PARTS_DIVISOR: usize = 8;

pub struct Slots {
    sure_bytes: usize,
    free: Mutex<Free>,
    released: Condvar,
    count: usize,
}

struct Free {
    slots: usize,
    /// The memory that is neither a sure part nor taken.
    bytes: usize,
    /// How much of the free disk the running cleanings count on.
    promised_disk: u64,
}

/// The right to run one cleaning, until this is dropped.
pub struct Slot<'a> {
    slots: &'a Slots,
    taken_bytes: usize,
    taken_disk: u64,
}

impl Slots {
    pub fn new(count: usize, memory: usize) -> Slots {
        let sure_bytes = memory / SURE_PARTS_DIVISOR / count;
        let free =
            Mutex::new(Free { slots: count, bytes: memory - count * sure_bytes, promised_disk: 0 });
        Slots { sure_bytes, free, released: Condvar::new(), count }
    }

    pub fn running(&self) -> usize {
        self.count - self.free.lock().slots
    }

    /// Waits for the cleanings in progress, and keeps others from starting.
    pub fn take_all(&self) -> Vec<Slot<'_>> {
        (0..self.count).map(|_| self.take()).collect()
    }

    /// Waits for a slot.
    pub fn take(&self) -> Slot<'_> {
        let mut free = self.free.lock();
        self.released.wait_while(&mut free, |free| free.slots == 0);
        free.slots -= 1;
        Slot { slots: self, taken_bytes: 0, taken_disk: 0 }
    }
}

impl Slot<'_> {
    /// Takes up to `wanted` bytes, without waiting, and returns how many the cleaning may use.
    pub fn take_memory(&mut self, wanted: usize) -> usize {
        let mut free = self.slots.free.lock();
        let more = wanted.saturating_sub(self.slots.sure_bytes + self.taken_bytes).min(free.bytes);
        free.bytes -= more;
        self.taken_bytes += more;
        self.slots.sure_bytes + self.taken_bytes
    }

    /// Takes up to `wanted` of the disk's `free_bytes`, and returns how many the cleaning may fill.
    pub fn take_disk(&mut self, wanted: u64, free_bytes: u64) -> u64 {
        let promised = &mut self.slots.free.lock().promised_disk;
        let taken = wanted.min(free_bytes.saturating_sub(*promised));
        *promised += taken;
        self.taken_disk += taken;
        taken
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut free = self.slots.free.lock();
        free.slots += 1;
        free.bytes += self.taken_bytes;
        free.promised_disk -= self.taken_disk;
        self.slots.released.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleanings_together_stay_within_the_memory_and_the_disk() {
        let slots = Slots::new(2, 1600);
        let (mut large, mut late) = (slots.take(), slots.take());
        assert_eq!((large.take_memory(5000), late.take_memory(5000)), (1500, 100));
        assert_eq!((large.take_disk(700, 1000), late.take_disk(700, 1000)), (700, 300));
        assert_eq!(slots.running(), 2);
        drop(large);
        assert_eq!(slots.take().take_memory(300), 300);
    }
}
