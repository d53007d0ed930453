//! A file for redb whose writes wait while the disk is full.
//!
//! After a failed write redb refuses all others, and Raft stops. A node whose disk is full has to stay up,
//! since it may be needed to read from, and it works again by itself once there is room.

use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::ops::Bound;
use std::sync::Weak;
use std::time::Duration;

use redb::{BackendError, StorageBackend};

const PAUSE: Duration = Duration::from_millis(100);

type Outcome<T> = Result<T, BackendError>;

#[derive(Debug)]
pub struct PatientFile<F> {
    pub file: F,
    /// Writes wait only while this lives, so that closing the file cannot hold up a stop.
    pub owner: Weak<()>,
}

impl<F> PatientFile<F> {
    fn until_there_is_room(&self, change: impl Fn(&F) -> Outcome<()>) -> Outcome<()> {
        loop {
            match change(&self.file) {
                Err(BackendError::Io(error))
                    if matches!(error.kind(), StorageFull | QuotaExceeded)
                        && self.owner.strong_count() > 0 =>
                {
                    std::thread::sleep(PAUSE);
                }
                outcome => return outcome,
            }
        }
    }
}

impl<F: StorageBackend> StorageBackend for PatientFile<F> {
    fn write(&self, offset: u64, data: &[u8]) -> Outcome<()> {
        self.until_there_is_room(|file| file.write(offset, data))
    }

    fn set_len(&self, len: u64) -> Outcome<()> {
        self.until_there_is_room(|file| file.set_len(len))
    }

    /// A sync is never repeated, since a failed one may have dropped what it was to write.
    fn sync_data(&self) -> Outcome<()> {
        self.file.sync_data()
    }

    fn len(&self) -> Outcome<u64> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Outcome<()> {
        self.file.read(offset, out)
    }

    fn close(&self) -> Outcome<()> {
        self.file.close()
    }

    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Outcome<bool> {
        self.file.try_lock_range(start, end)
    }

    fn try_lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Outcome<bool> {
        self.file.try_lock_shared_range(start, end)
    }

    fn lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Outcome<()> {
        self.file.lock_range(start, end)
    }

    fn lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Outcome<()> {
        self.file.lock_shared_range(start, end)
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Outcome<()> {
        self.file.unlock_range(start, end)
    }

    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Outcome<bool> {
        self.file.query_lock_range(start, end)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::ErrorKind;
    use std::sync::Arc;

    use super::*;

    /// Whether a change succeeds if its first two attempts fail with `kind`.
    fn outlasts(kind: ErrorKind, owner: Weak<()>) -> bool {
        let patient = PatientFile { file: Cell::new(0), owner };
        let change = |attempts: &Cell<u32>| match attempts.replace(attempts.get() + 1) {
            0 | 1 => Err(BackendError::Io(kind.into())),
            _ => Ok(()),
        };
        patient.until_there_is_room(change).is_ok()
    }

    #[test]
    fn only_a_full_disk_is_waited_for_and_only_until_the_file_is_being_closed() {
        let owner = Arc::new(());
        assert!(outlasts(StorageFull, Arc::downgrade(&owner)));
        assert!(!outlasts(ErrorKind::Other, Arc::downgrade(&owner)));
        assert!(!outlasts(StorageFull, Weak::new()));
    }
}
