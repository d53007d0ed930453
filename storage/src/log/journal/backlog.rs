//! A log's backlog: the copy of its latest entries that it gives to the journal.
//!
//! The journal only ever extends what is durable. So a log has to sync its own segments if it has
//! unsynced entries that are not in its backlog, or a new file whose name could still be lost.

use bytes::{Buf, BufMut};
use tidelog_protocol::batch::Builder;
use tidelog_protocol::{Offset, Timestamp};

use crate::log::format::Salt;
use crate::log::{Log, LogId, Summary};

/// A larger backlog is dropped, since writing it twice would cost more than a sync of the segment.
const MAX_BYTES: usize = 64 << 10;
const KEY_LEN: usize = 40;

/// A copy of consecutive entries of one segment.
pub struct Backlog {
    place: Place,
    /// The offset of the first entry.
    first: Offset,
    bytes: Vec<u8>,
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
    /// backlog begins with it. Returns `None` if the entry alone is too large.
    pub(in crate::log) fn extend(
        earlier: Option<Backlog>,
        segment: &Summary,
        entry: [&[u8]; 2],
    ) -> Option<Backlog> {
        let room = MAX_BYTES.checked_sub(entry[0].len() + entry[1].len())?;
        let earlier = earlier.filter(|it| it.place.base == segment.base && it.bytes.len() <= room);
        let place = Place { base: segment.base, salt: segment.salt, position: segment.len };
        let mut backlog =
            earlier.unwrap_or(Backlog { place, first: segment.end, bytes: Vec::new() });
        backlog.bytes.reserve(MAX_BYTES - room);
        entry.iter().for_each(|part| backlog.bytes.extend_from_slice(part));
        Some(backlog)
    }

    /// An upper bound on the bytes that the backlog takes in the journal.
    pub fn cost(&self) -> u64 {
        (self.bytes.len() + KEY_LEN + Builder::MAX_RECORD_OVERHEAD) as u64
    }

    pub(super) fn push_to(&self, records: &mut Builder, log: LogId) {
        let mut key = log.to_bytes();
        key.put_u64(self.place.base.0);
        key.put_u32(self.place.salt.0);
        key.put_u64(self.place.position);
        records.push(Timestamp(0), Some(&key), Some(&self.bytes), std::iter::empty());
    }
}

impl Log {
    /// Whether the log may use the journal, and its backlog holds every entry that is not yet
    /// durable.
    pub fn can_journal(&self) -> bool {
        self.writer.membership.is_granted && self.suits_journal()
    }

    pub(in crate::log) fn suits_journal(&self) -> bool {
        let backlog = self.writer.backlog.as_ref();
        backlog
            .is_some_and(|it| it.first <= self.durable_end() && it.place.base < self.synced.offset)
    }

    /// Takes the backlog, if the log [can journal](Log::can_journal) and the backlog costs at most
    /// `room`. Also returns the offset up to which writing it makes the log durable.
    pub fn begin_journal(&mut self, room: u64) -> Option<(Backlog, Offset)> {
        let can_journal = self.can_journal();
        let backlog = self.writer.backlog.take_if(|it| can_journal && it.cost() <= room)?;
        Some((backlog, self.written.offset))
    }

    pub fn journalled(&mut self, end: Offset) {
        self.journalled = end;
    }
}
