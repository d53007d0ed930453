//! A segment's file while it is appended to, with its newest entries held in memory.
//!
//! The kernel takes 512 KiB in whole blocks for a third of the CPU that it needs for 32 entries of 16 KiB. So
//! the entries that the journal makes durable are gathered here, and a background thread writes them to the
//! file together. Readers cannot tell the difference. A crash of the process loses the buffer, as a power
//! cut would lose the unsynced end of the file, and the journal then puts back whatever was acknowledged.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::tally::{Share, Tally};
use crate::disk::{File, Result};

/// A buffer is due to be written when it holds this fraction of what all buffers may hold.
const DUE_DIVISOR: u64 = 32;
/// A buffer that holds this many times what is due is written before it takes another entry.
const FULL_FACTOR: u64 = 4;
/// Once this many written bytes wait for a sync, the kernel may be asked to start writing them out.
const WRITEBACK_BYTES: u64 = 512 << 10;
/// Writeback stops at a multiple of this, so that the page which is being filled is not written twice.
const PAGE_BYTES: u64 = 4 << 10;

pub struct BufferedFile {
    file: Arc<dyn File>,
    /// An entry leaves only once it has been written, so a reader finds each here or in the file.
    buffer: Mutex<Buffer>,
    /// Held through every write, and taken before `buffer`. Entries can be added and read meanwhile.
    writing: Mutex<Writeback>,
    due_bytes: u64,
}

struct Buffer {
    /// Where the file's own bytes end, and `entries` belong.
    position: u64,
    entries: Vec<Bytes>,
    len: Share,
}

struct Writeback {
    /// How far the kernel has been asked to write the file out.
    started_to: u64,
}

impl BufferedFile {
    /// `len` is the file's length. `buffered` counts the bytes in the buffers of all files, which the
    /// caller keeps within `max_buffered`.
    pub fn new(
        file: Arc<dyn File>,
        len: u64,
        buffered: &Tally,
        max_buffered: u64,
    ) -> Arc<BufferedFile> {
        let buffer = Buffer { position: len, entries: Vec::new(), len: buffered.new_share() };
        let writing = Mutex::new(Writeback { started_to: len });
        let due_bytes = (max_buffered / DUE_DIVISOR).max(1);
        Arc::new(BufferedFile { file, buffer: Mutex::new(buffer), writing, due_bytes })
    }

    /// Adds an entry at the end, in memory. After an error, the entry has not been added.
    pub fn hold(&self, entry: Bytes) -> Result<()> {
        if self.buffer.lock().len.bytes() >= FULL_FACTOR * self.due_bytes {
            self.flush()?;
            self.prepare_for_sync();
        }
        let buffer = &mut *self.buffer.lock();
        buffer.len.add(entry.len() as u64);
        buffer.entries.push(entry);
        Ok(())
    }

    /// Whether enough waits in memory to be worth a write.
    pub fn is_due(&self) -> bool {
        self.buffer.lock().len.bytes() >= self.due_bytes
    }

    /// Writes the entries that are in memory. After an error they are all still there.
    pub fn flush(&self) -> Result<()> {
        self.flush_and_lock().map(drop)
    }

    /// Has the kernel start on what the next sync will wait for, if enough has been written.
    pub fn prepare_for_sync(&self) {
        let Writeback { started_to } = &mut *self.writing.lock();
        let position = self.buffer.lock().position;
        if position >= *started_to + WRITEBACK_BYTES {
            let end = position - position % PAGE_BYTES;
            self.file.start_writeback(*started_to, end - *started_to);
            *started_to = end;
        }
    }

    /// Like [`BufferedFile::flush`], and then keeps other threads from writing.
    fn flush_and_lock(&self) -> Result<MutexGuard<'_, Writeback>> {
        let writing = self.writing.lock();
        let buffer = self.buffer.lock();
        let (position, entries, len) =
            (buffer.position, buffer.entries.clone(), buffer.len.bytes());
        drop(buffer);
        if !entries.is_empty() {
            self.file.write(position, &Vec::from_iter(entries.iter().map(|entry| &entry[..])))?;
            let buffer = &mut *self.buffer.lock();
            buffer.position += len;
            buffer.len.subtract(len);
            buffer.entries.drain(..entries.len());
        }
        Ok(writing)
    }
}

impl File for BufferedFile {
    fn path(&self) -> &Path {
        self.file.path()
    }

    fn size(&self) -> Result<u64> {
        let buffer = self.buffer.lock();
        Ok(buffer.position + buffer.len.bytes())
    }

    fn read(&self, position: u64, len: usize) -> Result<Bytes> {
        let (end, mut held) = (position + len as u64, Vec::new());
        let buffer = self.buffer.lock();
        let mut at = buffer.position;
        for entry in &buffer.entries {
            if at >= end {
                break;
            }
            let within = |place: u64| place.saturating_sub(at).min(entry.len() as u64) as usize;
            held.extend_from_slice(&entry[within(position)..within(end)]);
            at += entry.len() as u64;
        }
        let stored_len = buffer.position.min(end).saturating_sub(position) as usize;
        drop(buffer);
        if stored_len == 0 {
            return Ok(held.into());
        }
        let stored = self.file.read(position, stored_len)?;
        // A file that has been cut short must look so.
        let is_all = held.is_empty() || stored.len() < stored_len;
        Ok(if is_all { stored } else { [&stored[..], &held].concat().into() })
    }

    /// Writes straight to the file, after the entries that are in memory.
    fn write(&self, position: u64, parts: &[&[u8]]) -> Result<()> {
        let _writing = self.flush_and_lock()?;
        self.file.write(position, parts)?;
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let buffer = &mut *self.buffer.lock();
        buffer.position = buffer.position.max(position + len as u64);
        Ok(())
    }

    fn truncate(&self, len: u64) -> Result<()> {
        let _writing = self.flush_and_lock()?;
        self.file.truncate(len)?;
        self.buffer.lock().position = len;
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.flush()?;
        self.file.sync()
    }

    fn start_writeback(&self, position: u64, len: u64) {
        self.file.start_writeback(position, len);
    }

    fn allocate(&self, len: u64) -> Result<()> {
        self.file.allocate(len)
    }

    fn evict(&self, position: u64, len: u64) {
        self.file.evict(position, len);
    }

    fn release(&self, len: u64) -> bool {
        self.file.release(len)
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind::Other;

    use super::*;
    use crate::disk::Disk;
    use crate::disk::sim::{Fault, Sim};

    fn file_with(
        sim: &Sim,
        tally: &Tally,
        stored: &str,
        held: &[&'static str],
    ) -> Arc<BufferedFile> {
        let file = BufferedFile::new(sim.create(Path::new("/file")).unwrap(), 0, tally, 1 << 20);
        file.write(0, &[stored.as_bytes()]).unwrap();
        held.iter().for_each(|entry| file.hold(Bytes::from(*entry)).unwrap());
        file
    }

    #[test]
    fn every_range_reads_the_same_before_and_after_a_flush() {
        let (sim, tally, whole) = (Sim::new(0), Tally::default(), "storedonetwothree");
        let file = file_with(&sim, &tally, "stored", &["one", "two", "three"]);
        for held in [11, 0] {
            assert_eq!((tally.total(), file.size().unwrap()), (held, whole.len() as u64));
            for (from, len) in
                (0..=whole.len()).flat_map(|from| (0..20).map(move |len| (from, len)))
            {
                let expected = &whole[from..whole.len().min(from + len)];
                assert_eq!(file.read(from as u64, len).unwrap(), expected);
            }
            file.flush().unwrap();
        }
    }

    #[test]
    fn entries_are_added_and_read_while_another_thread_flushes() {
        let (sim, tally, mut whole) = (Sim::new(0), Tally::default(), String::new());
        let file = file_with(&sim, &tally, "", &[]);
        std::thread::scope(|scope| {
            let adding = scope.spawn(|| {
                for entry in (0..2000).map(|number| format!("{number},")) {
                    whole += &entry;
                    file.hold(entry.into()).unwrap();
                    assert_eq!(file.read(0, whole.len() + 1).unwrap(), whole);
                }
            });
            while !adding.is_finished() {
                file.flush().unwrap();
            }
        });
        file.flush().unwrap();
        assert_eq!((sim.map(Path::new("/file")).unwrap(), tally.total()), (whole.into(), 0));
    }

    #[test]
    fn entries_stay_readable_after_a_failed_flush_and_are_written_by_the_next() {
        for seed in 0..10 {
            let sim = Sim::new(seed);
            let file = file_with(&sim, &Tally::default(), "stored", &["one", "two"]);
            sim.inject(0, Fault::Fail(Other));
            assert!(file.flush().is_err());
            assert_eq!(file.read(0, 100).unwrap(), "storedonetwo");
            file.sync().unwrap();
            assert_eq!(sim.map(Path::new("/file")).unwrap(), "storedonetwo");
        }
    }
}
