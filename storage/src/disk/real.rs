//! The machine's own disk, clock and randomness.

#![allow(clippy::disallowed_methods, reason = "this is the one place that reads the real clock")]

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;

use rustix::io::{pwritev, retry_on_intr};
use tidelog_protocol::Timestamp;

use super::{Clock, Disk, Env, Error, File, Lock, Random, Result, os};

/// The most that one system call reads. The kernel is told to read no further ahead by itself, since it may
/// ask the disk for megabytes at once, and every sync would wait behind them.
const MAX_READ_STEP: usize = 256 << 10;
/// A write is cut at the multiples of this. Linux caches a larger write in larger blocks of memory, which
/// saves next to nothing. In a virtual machine those are the blocks that have gone back to the host, and
/// fetching them again costs several times as much as the write.
const WRITE_STEP: u64 = 64 << 10;

impl Env {
    pub fn real() -> Env {
        let machine = Arc::new(Machine { started: Instant::now() });
        Env { disk: machine.clone(), clock: machine.clone(), random: machine }
    }
}

struct Machine {
    started: Instant,
}

impl Clock for Machine {
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn pause(&self, time: Duration) {
        std::thread::sleep(time);
    }
}

impl Random for Machine {
    fn bits(&self) -> u128 {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the system has a source of randomness");
        u128::from_le_bytes(bytes)
    }
}

/// Names the action and the path in the error of an I/O result.
fn naming<T>(action: &'static str, path: &Path, result: io::Result<T>) -> Result<T> {
    result.map_err(|cause| Error::io(action, path, cause))
}

fn open_with(options: &mut OpenOptions, path: &Path) -> io::Result<Arc<dyn File>> {
    let file = options.read(true).write(true).open(path)?;
    os::stop_reading_ahead(&file);
    Ok(Arc::new(RealFile { file, path: path.to_owned() }))
}

fn list(path: &Path) -> io::Result<Vec<(String, u64)>> {
    let mut names = Vec::new();
    for item in fs::read_dir(path)? {
        let item = item?;
        if let Some(found) = or_if_missing(fs::metadata(item.path()).map(Some))? {
            names.push((item.file_name().to_string_lossy().into_owned(), found.len()));
        }
    }
    names.sort();
    Ok(names)
}

fn or_if_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}

impl Disk for Machine {
    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        naming("create", path, open_with(OpenOptions::new().create(true).truncate(true), path))
    }

    fn open(&self, path: &Path) -> Result<Arc<dyn File>> {
        naming("open", path, open_with(&mut OpenOptions::new(), path))
    }

    fn map(&self, path: &Path) -> Result<Bytes> {
        naming("map", path, fs::File::open(path).and_then(|file| os::map(&file)))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        naming("rename", from, fs::rename(from, to))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        naming("remove", path, or_if_missing(removed))
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        // The folder is private, since it will hold every record and the hashes of passwords.
        match fs::DirBuilder::new().mode(0o700).create(path) {
            Err(_) if path.is_dir() => Ok(()),
            result => naming("create the folder", path, result),
        }
    }

    fn sync_folder(&self, path: &Path) -> Result<()> {
        naming("sync", path, fs::File::open(path).and_then(|folder| folder.sync_all()))
    }

    fn list(&self, path: &Path) -> Result<Vec<(String, u64)>> {
        naming("list", path, or_if_missing(list(path)))
    }

    fn free_bytes(&self, path: &Path) -> Result<u64> {
        let space = naming("measure", path, rustix::fs::statvfs(path).map_err(Into::into))?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }

    fn try_lock(&self, path: &Path) -> Result<Option<Lock>> {
        let file = naming("create", path, OpenOptions::new().create(true).append(true).open(path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::io("lock", path, cause)),
        }
    }
}

struct RealFile {
    file: fs::File,
    path: PathBuf,
}

impl RealFile {
    fn write_all(&self, mut position: u64, mut rest: &mut [IoSlice<'_>]) -> Result<()> {
        while !rest.is_empty() {
            let written = match retry_on_intr(|| pwritev(&self.file, rest, position)) {
                Ok(0) => return Err(Error::io("write", &self.path, io::ErrorKind::WriteZero)),
                Ok(written) => written,
                Err(cause) => return Err(Error::io("write", &self.path, cause)),
            };
            position += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }
}

impl File for RealFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        Ok(naming("measure", &self.path, self.file.metadata())?.len())
    }

    fn read(&self, position: u64, len: usize) -> Result<Bytes> {
        // Reading into spare capacity saves zeroing the buffer first.
        let mut buffer = Vec::with_capacity(len);
        while buffer.len() < len {
            let at = position + buffer.len() as u64;
            match os::read_more(&self.file, &mut buffer, at, MAX_READ_STEP) {
                Ok(0) => break,
                Ok(_) => {}
                Err(cause) => return Err(Error::io("read", &self.path, cause)),
            }
        }
        buffer.truncate(len);
        Ok(buffer.into())
    }

    fn write(&self, mut position: u64, parts: &[&[u8]]) -> Result<()> {
        let (mut step, mut end) = (Vec::new(), position);
        for mut rest in parts.iter().copied() {
            while !rest.is_empty() {
                let piece;
                (piece, rest) =
                    rest.split_at(rest.len().min((WRITE_STEP - end % WRITE_STEP) as usize));
                step.push(IoSlice::new(piece));
                end += piece.len() as u64;
                if end.is_multiple_of(WRITE_STEP) {
                    self.write_all(std::mem::replace(&mut position, end), &mut step)?;
                    step.clear();
                }
            }
        }
        self.write_all(position, &mut step)
    }

    fn truncate(&self, len: u64) -> Result<()> {
        naming("truncate", &self.path, self.file.set_len(len))
    }

    fn sync(&self) -> Result<()> {
        naming("sync", &self.path, self.file.sync_data())
    }

    fn start_writeback(&self, position: u64, len: u64) {
        os::start_writeback(&self.file, position, len);
    }

    fn allocate(&self, len: u64) -> Result<()> {
        let allocated =
            rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), 0, len);
        naming("allocate", &self.path, allocated.map_err(Into::into))
    }

    fn evict(&self, position: u64, len: u64) {
        os::evict(&self.file, position, len);
    }

    fn release(&self, len: u64) -> bool {
        // A program that copies the folder may have a hard link to the file, or be reading it.
        let unlinked = self.file.metadata().ok().filter(|it| it.nlink() == 0);
        let Some(left) = unlinked.and_then(|it| it.len().checked_sub(len)) else { return false };
        os::is_only_descriptor(&self.file) && self.file.set_len(left).is_ok()
    }
}
