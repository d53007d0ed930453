//! The checks that a topic's settings make on each produced record. A record needs a key if the
//! topic is compacted, an event time close enough to the broker's clock, and a size within the
//! limit.
//!
//! If any record breaks a rule, the whole batch is refused. The refusal lists the bad records, so
//! that the producer can send the others again.

use std::collections::BTreeMap;
use std::time::Duration;

use tidelog_config::units::{format_duration, format_size};
use tidelog_protocol::batch::{Header, Record};
use tidelog_protocol::{Compression, Error, ErrorKind, Timestamp};

use super::TopicDef;

/// The most bad records of a batch that are listed for its producer.
const MAX_LISTED: usize = 10_000;
/// The most records that an error's message names for each kind of fault.
const MAX_NAMED: usize = 20;
/// The event time of a record that has none. It passes both limits, as in Kafka.
const NO_TIME: Timestamp = Timestamp(-1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordFault {
    Keyless,
    /// The record's event time is too far in the past.
    Early,
    /// The record's event time is too far in the future.
    Late,
    TooLarge,
}

#[derive(Clone, Copy, Debug)]
pub struct BadRecord {
    /// The record's position in the batch.
    pub index: u32,
    pub fault: RecordFault,
}

/// Why a batch was refused, and which of its records are to blame, if any are.
#[derive(Debug)]
pub struct Rejection {
    pub error: Error,
    pub records: Vec<BadRecord>,
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Rejection {
        Rejection { error, records: Vec::new() }
    }
}

impl RecordFault {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Keyless => "the record has no key, and the topic is compacted",
            Self::Early => "the record's timestamp is past message.timestamp.before.max.ms",
            Self::Late => "the record's timestamp is past message.timestamp.after.max.ms",
            Self::TooLarge => "the record is larger than max.decompressed.message.bytes",
        }
    }
}

/// The rules for one batch, and the records that have broken them so far.
pub struct RecordRules<'a> {
    topic: &'a TopicDef,
    earliest: Timestamp,
    latest: Timestamp,
    max_bytes: u64,
    listed: Vec<BadRecord>,
    counts: BTreeMap<RecordFault, usize>,
}

impl<'a> RecordRules<'a> {
    pub fn of(topic: &'a TopicDef, batch: &Header, now: Timestamp) -> RecordRules<'a> {
        let settings = &topic.settings;
        let applies = |_: &Duration| !settings.overrides_times;
        let ahead = |by: Duration| Timestamp(now.0.saturating_add(by.as_millis() as i64));
        let behind = |by: Duration| now.minus(by);
        RecordRules {
            topic,
            earliest: settings.max_time_behind.filter(applies).map_or(Timestamp::MIN, behind),
            latest: settings.max_time_ahead.filter(applies).map_or(Timestamp(i64::MAX), ahead),
            // `max.message.bytes` already bounds the records of a batch that is not compressed.
            max_bytes: match batch.compression {
                Compression::None => u64::MAX,
                _ => settings.max_record_bytes,
            },
            listed: Vec::new(),
            counts: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn check(&mut self, index: u32, record: &Record) {
        let fault = if record.key.is_none() && self.topic.settings.compact {
            RecordFault::Keyless
        } else if record.event_time > self.latest {
            RecordFault::Late
        } else if record.event_time < self.earliest && record.event_time != NO_TIME {
            RecordFault::Early
        } else if record.encoded().len() as u64 > self.max_bytes {
            RecordFault::TooLarge
        } else {
            return;
        };
        self.add_bad_record(BadRecord { index, fault });
    }

    #[cold]
    fn add_bad_record(&mut self, record: BadRecord) {
        let count = self.counts.entry(record.fault).or_default();
        *count += 1;
        // The first record with each fault is always listed, so that the message can name one.
        if self.listed.len() < MAX_LISTED || *count == 1 {
            self.listed.push(record);
        }
    }

    pub fn are_broken(&self) -> bool {
        !self.listed.is_empty()
    }

    /// Fails if any record broke a rule. When the broker has built the batch from part of a
    /// request, `indexes` gives each record's position in that request, and the message uses those
    /// positions.
    pub fn finish(self, indexes: &[u32]) -> Result<(), Rejection> {
        if !self.are_broken() {
            return Ok(());
        }
        let faults = self.counts.iter().map(|(&fault, &count)| {
            let records = self.listed.iter().filter(|it| it.fault == fault).take(MAX_NAMED);
            let positions = records.map(|it| *indexes.get(it.index as usize).unwrap_or(&it.index));
            self.describe_fault(fault, &name_records(positions, count))
        });
        let error = ErrorKind::InvalidRecord.because(Vec::from_iter(faults).join("; "));
        Err(Rejection { error, records: self.listed })
    }

    fn describe_fault(&self, fault: RecordFault, records: &str) -> String {
        let (name, settings) = (self.topic.name(), &self.topic.settings);
        let limit = |limit: Option<Duration>| format_duration(limit.unwrap_or_default());
        match fault {
            RecordFault::Keyless => format!(
                "topic {name:?} is compacted, so every record needs a key, and there is none in \
                 {records}"
            ),
            RecordFault::Early => format!(
                "the event time of {records} is more than {} behind the broker's clock, which is \
                 message.timestamp.before.max.ms of topic {name:?}",
                limit(settings.max_time_behind)
            ),
            RecordFault::Late => format!(
                "the event time of {records} is more than {} ahead of the broker's clock, which is \
                 message.timestamp.after.max.ms of topic {name:?}",
                limit(settings.max_time_ahead)
            ),
            RecordFault::TooLarge => format!(
                "the decompressed size of {records} is more than {}, which is \
                 max.decompressed.message.bytes of topic {name:?}",
                format_size(self.max_bytes)
            ),
        }
    }
}

/// Formats the `indexes` of some of `count` records, as "record 3" or "records 3, 7 and 40 more".
fn name_records(indexes: impl Iterator<Item = u32>, count: usize) -> String {
    let named = Vec::from_iter(indexes.map(|index| index.to_string()));
    let noun = if count == 1 { "record" } else { "records" };
    match count - named.len() {
        0 => format!("{noun} {}", named.join(", ")),
        more => format!("{noun} {} and {more} more", named.join(", ")),
    }
}
