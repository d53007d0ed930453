//! Gives deleted segments' space back a little at a time.
//!
//! Freeing a whole segment at once can hold up every sync on its disk for a tenth of a second. So a
//! large file is kept open past the loss of its name, and shortened in steps. A crash frees it whole.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::disk::{Env, File, parent};

const STEP_BYTES: u64 = 1 << 20;
/// Past either of these, a file goes at once, so that deleting always keeps up with writing.
const MAX_WAITING_BYTES: u64 = 1 << 30;
const MAX_WAITING_FILES: usize = 16;
/// After each step, the disk is left to others for as long as that took, up to this.
const MAX_PAUSE: Duration = Duration::from_millis(5);

/// The files that have been unlinked and wait to be shortened, each with its size.
#[derive(Default)]
pub struct Reaper(Mutex<VecDeque<(Arc<dyn File>, u64)>>);

impl Reaper {
    /// Keeps an unlinked file open until [`Reaper::reap`], if it is large enough to be worth that.
    pub(super) fn add(&self, file: Arc<dyn File>) {
        let size = file.size().unwrap_or(0);
        let mut waiting = self.0.lock();
        let bytes = size + waiting.iter().map(|(_, size)| size).sum::<u64>();
        let has_room = bytes <= MAX_WAITING_BYTES && waiting.len() < MAX_WAITING_FILES;
        // A sync or a scan that still has the file open must find all of it.
        if size > 4 * STEP_BYTES && has_room && Arc::strong_count(&file) == 1 {
            waiting.push_back((file, size));
        }
    }

    /// Frees every file that waits. Once `is_urgent` returns true, the rest are freed at once.
    pub fn reap(&self, Env { disk, clock, .. }: &Env, is_urgent: impl Fn() -> bool) {
        while let Some((file, _)) = { self.0.lock().pop_front() } {
            // A power cut must not bring the name back for a file that has been shortened.
            if is_urgent() || disk.sync_folder(parent(file.path())).is_err() {
                continue;
            }
            let mut began = clock.elapsed();
            while !is_urgent() && file.release(STEP_BYTES) {
                clock.pause((clock.elapsed() - began).min(MAX_PAUSE));
                began = clock.elapsed();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn a_large_file_shrinks_in_steps_unless_somebody_still_has_it() {
        let folder = tempfile::tempdir().unwrap();
        let (env, reaper, path) = (Env::real(), Reaper::default(), folder.path().join("f"));
        for (is_shared, expected) in [(false, &[5, 5, 4, 3, 2, 1, 0][..]), (true, &[])] {
            let file = env.disk.create(&path).unwrap();
            file.truncate(5 * STEP_BYTES).unwrap();
            let (witness, _other) = (Arc::downgrade(&file), is_shared.then(|| file.clone()));
            env.disk.remove(&path).unwrap();
            reaper.add(file);
            let sizes = RefCell::new(Vec::new());
            reaper.reap(&env, || {
                sizes.borrow_mut().push(witness.upgrade().unwrap().size().unwrap() / STEP_BYTES);
                false
            });
            assert_eq!(sizes.into_inner(), expected);
        }
    }
}
