//! What is known about a segment without opening it. The checkpoint keeps one for each.

use tidelog_protocol::{Offset, Timestamp};

use super::format::{Aborted, FILE_HEADER_LEN, Head, Salt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub salt: Salt,
    /// Whether the cleaner or a repair wrote the segment. Only then can it have gaps between
    /// offsets.
    pub rewritten: bool,
    pub base: Offset,
    pub end: Offset,
    /// The size of the file.
    pub len: u64,
    /// How many records the segment holds. Markers count neither here nor in `max_event_time`.
    pub records: u64,
    pub first_append: Timestamp,
    /// An entry with a later time counts as appended at this one.
    pub last_append: Timestamp,
    pub max_event_time: Timestamp,
    /// The earliest time at which one of the segment's tombstones began its grace period.
    pub tombstones_since: Option<Timestamp>,
    /// The most offsets between one of the segment's abort markers and the start of that
    /// transaction.
    pub longest_abort: u64,
}

impl Summary {
    pub const EXTENSION: &str = "log";
    pub const INDEX_EXTENSION: &str = "index";

    pub fn new(base: Offset, salt: Salt, rewritten: bool) -> Summary {
        Summary {
            salt,
            rewritten,
            base,
            end: base,
            len: FILE_HEADER_LEN as u64,
            records: 0,
            first_append: Timestamp::MIN,
            last_append: Timestamp::MIN,
            max_event_time: Timestamp::MIN,
            tombstones_since: None,
            longest_abort: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.end == self.base
    }

    /// This summary, with its append times lowered to `limit` where they are later.
    #[must_use]
    pub fn no_later_than(self, limit: Timestamp) -> Summary {
        let (first_append, last_append) =
            (self.first_append.min(limit), self.last_append.min(limit));
        Summary { first_append, last_append, ..self }
    }

    /// A rewritten segment has its salt in its name, so that it can lie beside the segments it
    /// replaces.
    pub fn file_name(&self) -> String {
        let (base, extension) = (self.base.0, Self::EXTENSION);
        if self.rewritten {
            format!("{base:020}-{:08x}.{extension}", self.salt.0)
        } else {
            format!("{base:020}.{extension}")
        }
    }

    /// The base offset in a segment's file name, and whether the segment is a rewritten one.
    pub fn parse_file_name(name: &str) -> Option<(Offset, bool)> {
        let stem = name.strip_suffix(Self::EXTENSION)?.strip_suffix('.')?;
        let (base, salt) = stem.split_at_checked(20)?;
        let rewritten = salt.len() == 9 && salt.starts_with('-');
        (rewritten || salt.is_empty()).then_some((Offset(base.parse().ok()?), rewritten))
    }

    /// Adds the segment's next entry to the summary.
    pub fn absorb(&mut self, head: &Head) {
        let Head { stamp, batch } = head;
        if self.is_empty() {
            self.first_append = stamp.append_time;
        }
        self.end = batch.end_offset();
        self.len += head.entry_len();
        self.records += head.records();
        self.last_append = stamp.append_time;
        if head.records() > 0 {
            self.max_event_time = self.max_event_time.max(batch.max_event_time);
        }
        if let Some(Aborted { first, marker, .. }) = Aborted::by(head) {
            self.longest_abort = self.longest_abort.max(marker.since(first));
        }
        self.tombstones_since = self.tombstones_since.into_iter().chain(stamp.cleaned_at).min();
    }
}
