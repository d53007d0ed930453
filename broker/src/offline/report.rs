//! What verifying and repairing a data folder report to the command line.

use std::ops::Range;
use std::path::{Path, PathBuf};

use tidelog_protocol::Offset;
use tidelog_storage::disk;
use tidelog_storage::log::{LogId, Verification};

/// Names a log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogName {
    /// The topic's name. An internal log has a name such as `(catalog)` here, and a log that the
    /// catalog does not know has its topic's id.
    pub topic: String,
    /// The partition, which is 0 for an internal log.
    pub partition: u32,
    /// The log's id, whose `Display` form is the name of its folder.
    pub id: LogId,
}

/// The damage that a verification has found, or that a repair has mended.
#[derive(Clone, Debug, Default)]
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
    /// Whether other nodes have copies of the log, from which this node mends its own.
    pub is_replicated: bool,
}

/// A transaction whose marker is lost, and which therefore counts as aborted. Its records stay, but
/// only an uncommitted read returns them.
#[derive(Clone, Debug)]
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

impl Damage {
    fn without_loss(log: Option<LogName>, cause: String) -> Damage {
        let lost = Offset(0)..Offset(0);
        Damage { log, cause, lost, is_open_ended: false, kept_in: None, is_replicated: false }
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

    pub(super) fn add(&mut self, log: LogName, audit: &Verification, is_replicated: bool) {
        self.logs += 1;
        self.sound_bytes += audit.sound_bytes;
        // A broker leaves a note when it takes a damaged log out of service. The note only repeats
        // the other findings, so it is reported only if there are none.
        let is_reported = |cause: &disk::Error| {
            audit.findings.len() == 1 || !matches!(cause, disk::Error::Quarantined(_))
        };
        for finding in audit.findings.iter().filter(|it| is_reported(&it.cause)) {
            self.damage.push(Damage {
                log: Some(log.clone()),
                cause: match &finding.cause {
                    disk::Error::Quarantined(earlier) => {
                        format!("it is sound now, but was taken out of service because {earlier}")
                    }
                    cause => cause.to_string(),
                },
                lost: finding.lost.clone(),
                is_open_ended: finding.is_open_ended,
                kept_in: finding.kept_in.clone(),
                is_replicated,
            });
        }
        for (producer_id, offsets) in
            audit.presumed_aborted.iter().filter(|_| !is_replicated).cloned()
        {
            self.presumed_aborted.push(PresumedAbort { log: log.clone(), producer_id, offsets });
        }
    }
}
