//! The world outside: files, time and randomness.
//!
//! Everything above reaches them only through these traits, so a test can run the code that ships
//! on a disk that loses unsynced data and a clock that it moves by hand.

mod error;
mod os;
mod real;
#[cfg(any(test, feature = "simulation"))]
#[cfg_attr(fuzzing, allow(dead_code))]
pub mod sim;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidelog_protocol::Timestamp;

pub use error::{Error, Result};
pub use os::raise_open_file_limit;

/// The suffix of a file that is not finished. Whoever finds one at start-up may delete it.
pub const UNFINISHED: &str = ".tmp";

/// A disk, a clock and a source of randomness.
#[derive(Clone)]
pub struct Env {
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
}

pub trait Clock: Send + Sync {
    /// The time of day, which can jump either way.
    fn now(&self) -> Timestamp;
    /// The time since some fixed moment, which only goes forward.
    fn elapsed(&self) -> Duration;
    /// Lets other work have the machine for about this long.
    fn pause(&self, time: Duration);
}

pub trait Random: Send + Sync {
    /// Bits that no client can guess.
    fn bits(&self) -> u128;
}

/// A file system. A name that is made, changed or removed is durable once its folder is synced.
pub trait Disk: Send + Sync {
    /// Makes an empty file, in place of any that has this name.
    fn create(&self, path: &Path) -> Result<Arc<dyn File>>;
    fn open(&self, path: &Path) -> Result<Arc<dyn File>>;
    /// The whole of a file that is never changed, only replaced or removed.
    fn map(&self, path: &Path) -> Result<Bytes>;
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;
    /// Removes a file, or a folder with all that it holds, if it is there.
    fn remove(&self, path: &Path) -> Result<()>;
    /// Makes a folder, unless it is there. Its parent must be.
    fn create_folder(&self, path: &Path) -> Result<()>;
    fn sync_folder(&self, path: &Path) -> Result<()>;
    /// The names and sizes of what a folder holds, by name. A missing folder holds nothing.
    fn list(&self, path: &Path) -> Result<Vec<(String, u64)>>;
    fn free_bytes(&self, path: &Path) -> Result<u64>;
    /// Takes a lock that lasts until the result is dropped or the process ends. Returns `None` if
    /// another process has the lock.
    fn try_lock(&self, path: &Path) -> Result<Option<Lock>>;
}

pub type Lock = Box<dyn Send + Sync>;

/// An open file. What is written is durable once the file is synced.
pub trait File: Send + Sync {
    fn path(&self) -> &Path;
    fn size(&self) -> Result<u64>;
    /// Reads `len` bytes, or fewer if the file ends first.
    fn read(&self, position: u64, len: usize) -> Result<Bytes>;
    /// Writes `parts` one after another. After an error, less than all of them has been written.
    fn write(&self, position: u64, parts: &[&[u8]]) -> Result<()>;
    fn truncate(&self, len: u64) -> Result<()>;
    /// After an error, nothing written since the last success can be trusted to be on the disk,
    /// even if a later call succeeds: Linux marks the pages that it failed to write as clean.
    fn sync(&self) -> Result<()>;
    /// Asks for a range to be written out now, so that the next sync has less to wait for.
    fn start_writeback(&self, position: u64, len: u64);

    /// Reserves `len` bytes of the disk for a file that is never read.
    fn allocate(&self, len: u64) -> Result<()>;

    /// Asks for a range to be dropped from the cache, so that the next read comes from the disk.
    fn evict(&self, position: u64, len: u64);

    /// Frees the last `len` bytes of a file, unless it has another name or another descriptor.
    /// Returns true if there are more bytes to free.
    fn release(&self, len: u64) -> bool;
}

impl dyn Disk + '_ {
    /// Opens a file, or returns `None` if there is none.
    pub fn open_if_present(&self, path: &Path) -> Result<Option<Arc<dyn File>>> {
        match self.open(path) {
            Err(error) if error.is_not_found() => Ok(None),
            file => file.map(Some),
        }
    }

    /// Gives `path` these contents durably. A crash leaves the old ones or the new.
    pub fn replace_atomically(&self, path: &Path, parts: &[&[u8]]) -> Result<Arc<dyn File>> {
        self.replace(path, |file| file.write(0, parts).and_then(|()| file.sync()))?;
        self.sync_folder(parent(path))?;
        self.open(path)
    }

    /// Puts a file that `fill` has written in place of `path`, so that no reader sees half of it.
    pub fn replace(&self, path: &Path, fill: impl FnOnce(&dyn File) -> Result<()>) -> Result<()> {
        let mut unfinished = path.as_os_str().to_owned();
        unfinished.push(UNFINISHED);
        let unfinished = Path::new(&unfinished);
        let result = fill(&*self.create(unfinished)?).and_then(|()| self.rename(unfinished, path));
        if result.is_err() {
            // The first error says more than this one would.
            let _ = self.remove(unfinished);
        }
        result
    }

    /// Makes a folder and any missing parents, durably.
    pub fn create_folders(&self, path: &Path) -> Result<()> {
        match self.create_folder(path) {
            Err(error) if error.is_not_found() && parent(path) != path => {
                self.create_folders(parent(path))?;
                self.create_folder(path)?;
            }
            result => result?,
        }
        self.sync_folder(parent(path))
    }
}

/// The folder that holds `path`. The root holds itself.
pub fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if folder.as_os_str().is_empty() => Path::new("."),
        folder => folder.unwrap_or(path),
    }
}
