//! Reads the entries of one file in order, and verifies the checksums of everything that it
//! returns.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_protocol::Timestamp;
use tidelog_protocol::batch::{self, Batch, Record};

use super::format::{FILE_HEADER_LEN, FileHeader, HEAD_LEN, Head, Salt};
use super::store::Store;
use super::unpack::STORED_LIMIT;
use crate::disk::{Error, File, Result};

/// How much to read at a time when going through a whole file.
pub const BULK_READ: usize = 1 << 20;

/// A stored batch whose checksums were right.
#[derive(Clone, Debug)]
pub struct Entry {
    pub head: Head,
    /// The whole batch, as it goes on the wire.
    pub bytes: Bytes,
}

impl Entry {
    pub fn batch(&self) -> Batch {
        Batch { header: self.head.batch, body: self.bytes.slice(batch::HEADER_LEN..) }
    }

    /// Calls `visit` with each record and the buffer that it lies in, until it returns something.
    pub fn find_record<T>(
        &self,
        store: &Store,
        mut visit: impl FnMut(&Bytes, Record) -> Option<T>,
    ) -> tidelog_protocol::Result<Option<T>> {
        store.unpacker.run(&self.head.batch, STORED_LIMIT, |limit| {
            let records = self.batch().unpack(limit)?;
            for record in records.iter() {
                if let Some(found) = visit(records.bytes(), record?) {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        })
    }
}

pub struct Scanner {
    file: Arc<dyn File>,
    salt: Salt,
    /// The bytes that are left to walk.
    range: Range<u64>,
    read_ahead: usize,
    buffer: Bytes,
    buffer_at: u64,
    /// Any later append time reads as this one.
    pub max_append_time: Timestamp,
}

impl Scanner {
    /// An entry must begin at the start of `range`.
    pub fn new(file: Arc<dyn File>, salt: Salt, range: Range<u64>, read_ahead: usize) -> Scanner {
        let (buffer, max_append_time) = (Bytes::new(), Timestamp(i64::MAX));
        Scanner { file, salt, range, read_ahead, buffer, buffer_at: 0, max_append_time }
    }

    pub fn position(&self) -> u64 {
        self.range.start
    }

    /// An error that blames the entry at the present position.
    pub fn corrupt(&self, reason: impl ToString) -> Error {
        Error::corrupt(self.file.path(), self.position(), reason)
    }

    /// The next entry's head. The scanner stays at that entry until it is skipped or taken.
    pub fn peek(&mut self) -> Result<Option<Head>> {
        if self.range.is_empty() {
            return Ok(None);
        }
        let at = self.fill(HEAD_LEN)?;
        let head = Head::parse(&self.buffer[at..], self.salt, self.position());
        let mut head = head.ok_or_else(|| self.corrupt("an entry's header fails its checksum"))?;
        head.stamp.append_time = head.stamp.append_time.min(self.max_append_time);
        Ok(Some(head))
    }

    pub fn skip(&mut self, head: &Head) {
        self.range.start += head.entry_len();
    }

    /// Skips to the first entry that is `wanted`, and returns its head.
    pub fn find(&mut self, mut wanted: impl FnMut(&Head) -> bool) -> Result<Option<Head>> {
        while let Some(head) = self.peek()? {
            if wanted(&head) {
                return Ok(Some(head));
            }
            self.skip(&head);
        }
        Ok(None)
    }

    /// Reads the entry that was peeked at, and moves past it.
    pub fn take(&mut self, head: Head) -> Result<Entry> {
        let len = head.entry_len() as usize;
        let end = self.fill(len)? + len;
        let bytes = self.buffer.slice(end - head.batch.batch_len()..end);
        head.batch.verify(&bytes).map_err(|_| self.corrupt("a batch fails its checksum"))?;
        self.skip(&head);
        Ok(Entry { head, bytes })
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        self.peek()?.map(|head| self.take(head)).transpose()
    }

    /// The entries that lie wholly in the next `len` bytes, fetched with one read.
    pub fn take_within(&mut self, len: u64) -> Result<Vec<Entry>> {
        let stop = self.range.end.min(self.position() + len);
        self.read_ahead = 0;
        self.fill((stop - self.position()) as usize)?;
        let mut entries = Vec::new();
        while self.position() + HEAD_LEN as u64 <= stop
            && let Some(head) = self.peek()?
            && self.position() + head.entry_len() <= stop
        {
            entries.push(self.take(head)?);
        }
        Ok(entries)
    }

    /// Like [`Scanner::take_within`], but returns the bytes as they lie in the file. A read from
    /// the start of the file includes the file's header.
    pub fn take_verbatim(mut self, len: u64) -> Result<Bytes> {
        let start = self.position();
        self.fill(len as usize)?;
        let whole = self.buffer.clone();
        self.range.start = start.max(FILE_HEADER_LEN as u64);
        self.take_within(start + len - self.position())?;
        Ok(whole.slice(..(self.position() - start) as usize))
    }

    /// Moves to the next sound head, or else to the end.
    pub fn find_sound(&mut self) -> Result<Option<Head>> {
        while self.position() + HEAD_LEN as u64 <= self.range.end {
            let at = self.fill(HEAD_LEN)?;
            if let Some(head) = Head::parse(&self.buffer[at..], self.salt, self.position()) {
                return Ok(Some(head));
            }
            let rest = &self.buffer[at + 1..];
            // The buffer's last bytes may be the beginning of a head, so they are looked at again.
            let skipped = Head::find_candidate(rest).unwrap_or(rest.len().saturating_sub(HEAD_LEN));
            self.range.start += 1 + skipped as u64;
        }
        self.range.start = self.range.end;
        Ok(None)
    }

    /// Makes the buffer hold the next `len` bytes, and returns where in it they begin.
    fn fill(&mut self, len: usize) -> Result<usize> {
        let position = self.position();
        if position + len as u64 > self.buffer_at + self.buffer.len() as u64 {
            let wanted = (self.range.end - position).min(len.max(self.read_ahead) as u64);
            self.buffer = self.file.read(position, wanted as usize)?;
            self.buffer_at = position;
            if self.buffer.len() < len {
                return Err(self.corrupt("an entry is cut short"));
            }
        }
        Ok((position - self.buffer_at) as usize)
    }
}

/// Whether any entry in `file` from `position` on says that the entry with `index` was durable.
pub fn was_synced(file: &Arc<dyn File>, position: u64, index: u64) -> Result<bool> {
    let range = position..file.size()?;
    for salt in FileHeader::possible_salts(&file.read(0, FILE_HEADER_LEN)?) {
        let mut scanner = Scanner::new(file.clone(), salt, range.clone(), BULK_READ);
        while let Some(head) = scanner.find_sound()? {
            if head.stamp.synced > index {
                return Ok(true);
            }
            scanner.skip(&head);
        }
    }
    Ok(false)
}
