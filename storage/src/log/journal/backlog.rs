//! A log's backlog: the copy of its latest entries that it gives to the journal.
//!
//! The journal only ever extends what is durable. So a log has to sync its own segments if it has
//! unsynced entries that are not in its backlog, or a new file whose name could still be lost.

use bytes::{Buf, BufMut, Bytes};
use tidelog_protocol::batch::Builder;
use tidelog_protocol::{Offset, Timestamp};

use crate::log::format::Salt;
use crate::log::tally::Share;
use crate::log::{Log, LogId, Store, Summary};

/// A larger backlog is dropped, since writing it twice would cost more than a sync of the segment.
const MAX_BYTES: u64 = 256 << 10;
/// The most that the backlogs of all logs hold between them.
const MAX_TOTAL_BYTES: u64 = 32 << 20;
const KEY_LEN: usize = 40;

/// Copies of consecutive entries of one segment.
pub struct Backlog {
    place: Place,
    /// The offset of the first entry.
    first: Offset,
    entries: Vec<Bytes>,
    len: Share,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub base: Offset,
    pub salt: Salt,
    pub position: u64,
}

impl Place {
    pub fn parse(mut key: &[u8]) -> Option<(LogId, Place)> {
        let (log, base) = (LogId::take_from(&mut key)?, Offset(key.try_get_u64().ok()?));
        let (salt, position) = (Salt(key.try_get_u32().ok()?), key.try_get_u64().ok()?);
        Some((log, Place { base, salt, position }))
    }
}

impl Backlog {
    /// Adds the entry that is about to follow `segment`. If that does not fit in `earlier`, a new
    /// backlog begins with it. Returns `None` if there is no room for the entry alone.
    pub(in crate::log) fn extend(
        earlier: Option<Backlog>,
        store: &Store,
        segment: &Summary,
        entry: [&[u8]; 2],
    ) -> Option<Backlog> {
        let len = (entry[0].len() + entry[1].len()) as u64;
        let room = MAX_BYTES.checked_sub(len)?;
        if store.backlog_bytes.total() + len > MAX_TOTAL_BYTES {
            return None;
        }
        let earlier = earlier.filter(|it| it.place.base == segment.base && it.len.bytes() <= room);
        let mut backlog = earlier.unwrap_or_else(|| Backlog {
            place: Place { base: segment.base, salt: segment.salt, position: segment.len },
            first: segment.end,
            entries: Vec::new(),
            len: store.backlog_bytes.new_share(),
        });
        backlog.len.add(len);
        backlog.entries.push(entry.concat().into());
        Some(backlog)
    }

    /// An upper bound on the bytes that the backlog takes in the journal.
    pub fn cost(&self) -> u64 {
        self.len.bytes() + (self.entries.len() * (KEY_LEN + Builder::MAX_RECORD_OVERHEAD)) as u64
    }

    pub(super) fn push_to(&self, records: &mut Builder, log: LogId) {
        let (mut key, mut position) = (log.to_bytes(), self.place.position);
        key.put_u64(self.place.base.0);
        key.put_u32(self.place.salt.0);
        for entry in &self.entries {
            key.truncate(KEY_LEN - size_of_val(&position));
            key.put_u64(position);
            records.push(Timestamp(0), Some(&key), Some(entry), std::iter::empty());
            position += entry.len() as u64;
        }
    }
}

impl Log {
    /// The backlog's copy of the log's last entry, which others can share.
    pub fn journal_copy(&self) -> Option<&Bytes> {
        self.writer.backlog.as_ref()?.entries.last()
    }

    /// Whether the log may use the journal, and its backlog holds every entry that is neither durable
    /// nor in the journal's write that is under way.
    pub fn can_journal(&self) -> bool {
        self.writer.membership.is_granted && self.suits_journal()
    }

    pub(in crate::log) fn suits_journal(&self) -> bool {
        let backlog = self.writer.backlog.as_ref();
        backlog
            .is_some_and(|it| it.first <= self.covered_end() && it.place.base < self.synced.offset)
    }

    /// How far the log will be durable once the journal's write that is under way has ended.
    pub(in crate::log) fn covered_end(&self) -> Offset {
        self.writer.journalling_to.unwrap_or_default().max(self.durable_end())
    }

    /// Takes the backlog, if the log [can journal](Log::can_journal) and the backlog costs at most
    /// `room`. [`Log::finish_journal`] has to follow.
    pub fn begin_journal(&mut self, room: u64) -> Option<Backlog> {
        let can_journal = self.can_journal() && self.writer.journalling_to.is_none();
        let backlog = self.writer.backlog.take_if(|it| can_journal && it.cost() <= room)?;
        self.writer.journalling_to = Some(self.written.offset);
        Some(backlog)
    }

    /// Takes note that the journal's write of the last backlog has ended.
    pub fn finish_journal(&mut self, is_durable: bool) {
        if let Some(end) = self.writer.journalling_to.take().filter(|_| is_durable) {
            self.journalled = end;
        }
    }
}
