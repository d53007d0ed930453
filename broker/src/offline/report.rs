//! What inspecting, verifying and repairing a data folder report to the command line.

use std::ops::Range;
use std::path::{Path, PathBuf};

use tidelog_protocol::{Compression, Offset, Timestamp};

use tidelog_storage::disk;
use tidelog_storage::log::{Head, LogId, LogState, Verification};

/// Names a log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct LogName {
    /// The topic's name. An internal log has a name such as `(catalog)` here, and a log that the
    /// catalog does not know has its topic's id.
    pub topic: String,
    /// The partition, which is 0 for an internal log.
    pub partition: u32,
    pub(super) id: LogId,
}

/// A log, as the checkpoint describes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogInfo {
    /// The log's topic and partition.
    pub name: LogName,
    /// The name of the log's folder.
    pub folder: String,
    /// From the log start offset to the log end offset.
    pub offsets: Range<Offset>,
    /// The segments, in the order of their offsets.
    pub segments: Vec<SegmentInfo>,
}

/// One file of a log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// The file's name.
    pub file: String,
    /// From the segment's base offset to the offset after its last record.
    pub offsets: Range<Offset>,
    /// How many records the segment holds, including aborted and expired ones.
    pub records: u64,
    /// The file's size.
    pub bytes: u64,
    /// When the first entry was appended.
    pub first_append: Timestamp,
    /// When the last entry was appended.
    pub last_append: Timestamp,
}

/// One stored batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EntryInfo {
    /// The offsets that the batch spans.
    pub offsets: Range<Offset>,
    /// Whether the batch holds records or a transaction marker.
    pub kind: EntryKind,
    /// How many records the batch holds.
    pub records: u64,
    /// The entry's size in the file.
    pub bytes: u64,
    /// How the records are compressed.
    pub compression: Compression,
    /// When the batch was appended.
    pub append_time: Timestamp,
    /// The leader epoch in which the batch was appended.
    pub epoch: u64,
    /// The producer's id, if the batch has one.
    pub producer_id: Option<i64>,
}

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryKind {
    /// Records outside any transaction.
    Records,
    /// Records in a transaction.
    Transactional,
    /// The marker of a commit.
    Commit,
    /// The marker of an abort.
    Abort,
}

/// The damage that a verification has found, or that a repair has mended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// How many logs were read.
    pub logs: u64,
    /// How many bytes of their entries are sound.
    pub sound_bytes: u64,
    /// Every piece of damage.
    pub damage: Vec<Damage>,
    /// The transactions whose markers were lost to the damage.
    pub presumed_aborted: Vec<PresumedAbort>,
    /// The topics that a repair has created or given more partitions, to hold logs that the catalog
    /// had lost.
    pub adopted: Vec<String>,
}

/// One piece of damage.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Damage {
    /// The damaged log, or `None` if the damage is in the checkpoint or the journal.
    pub log: Option<LogName>,
    /// The file, the position and what is wrong there.
    pub cause: String,
    /// The offsets that are lost. The range may be empty.
    pub lost: Range<Offset>,
    /// Whether the log's true end is unknown. If so, `lost` reaches far past that end, so that no
    /// offset is used twice.
    pub is_open_ended: bool,
    /// Where a repair has put the damaged bytes.
    pub kept_in: Option<PathBuf>,
}

/// A transaction whose marker is lost, and which therefore counts as aborted. Its records stay, but
/// only an uncommitted read returns them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PresumedAbort {
    /// The log that lost the marker.
    pub log: LogName,
    /// The id of the transaction's producer.
    pub producer_id: i64,
    /// The range of offsets that holds the transaction's records.
    pub offsets: Range<Offset>,
}

impl LogName {
    pub(super) fn new(id: LogId, topic: Option<&str>) -> LogName {
        let (topic, partition) = match topic {
            _ if id.is_internal() => (format!("({id})"), 0),
            Some(name) => (name.to_owned(), id.partition),
            None => (id.topic.to_string(), id.partition),
        };
        LogName { topic, partition, id }
    }
}

impl LogInfo {
    pub(super) fn new(name: LogName, state: &LogState) -> LogInfo {
        let segments = state.segments().iter().map(|it| SegmentInfo {
            file: it.file_name(),
            offsets: it.base..it.end,
            records: it.records,
            bytes: it.len,
            first_append: it.first_append,
            last_append: it.last_append,
        });
        LogInfo {
            folder: name.id.to_string(),
            name,
            offsets: state.offsets(),
            segments: segments.collect(),
        }
    }
}

impl EntryInfo {
    pub(super) fn new(head @ Head { stamp, batch }: &Head) -> EntryInfo {
        EntryInfo {
            offsets: batch.base_offset..batch.end_offset(),
            kind: match stamp.marker {
                Some(marker) if marker.commits => EntryKind::Commit,
                Some(_) => EntryKind::Abort,
                None if batch.is_transactional() => EntryKind::Transactional,
                None => EntryKind::Records,
            },
            records: head.records(),
            bytes: head.entry_len(),
            compression: batch.compression,
            append_time: stamp.append_time,
            epoch: stamp.epoch,
            producer_id: Some(batch.producer.id).filter(|id| *id >= 0),
        }
    }
}

impl Damage {
    fn without_loss(log: Option<LogName>, cause: String) -> Damage {
        Damage { log, cause, lost: Offset(0)..Offset(0), is_open_ended: false, kept_in: None }
    }
}

impl Report {
    pub(super) fn new<'a>(in_no_log: impl Iterator<Item = &'a disk::Error>) -> Report {
        let damage = in_no_log.map(|cause| Damage::without_loss(None, cause.to_string()));
        Report { damage: Vec::from_iter(damage), ..Report::default() }
    }

    pub(super) fn add_unknown(&mut self, log: LogName, folder: &Path) {
        let cause = format!("the catalog does not know {folder:?}");
        self.damage.push(Damage::without_loss(Some(log), cause));
    }

    pub(super) fn add(&mut self, log: LogName, audit: &Verification) {
        self.logs += 1;
        self.sound_bytes += audit.sound_bytes;
        // A broker leaves a note when it takes a damaged log out of service. The note only repeats
        // the other findings, so it is reported only if there are none.
        let is_reported = |cause: &disk::Error| {
            audit.findings.len() == 1 || !matches!(cause, disk::Error::Quarantined(_))
        };
        self.damage.extend(audit.findings.iter().filter(|it| is_reported(&it.cause)).map(|it| {
            Damage {
                log: Some(log.clone()),
                cause: match &it.cause {
                    disk::Error::Quarantined(earlier) => {
                        format!("it is sound now, but was taken out of service because {earlier}")
                    }
                    cause => cause.to_string(),
                },
                lost: it.lost.clone(),
                is_open_ended: it.is_open_ended,
                kept_in: it.kept_in.clone(),
            }
        }));
        self.presumed_aborted.extend(audit.presumed_aborted.iter().map(
            |(producer_id, offsets)| PresumedAbort {
                log: log.clone(),
                producer_id: *producer_id,
                offsets: offsets.clone(),
            },
        ));
    }
}
