//! What `verify` and `repair` print.

use std::fmt;
use std::ops::Range;

use serde::Serialize;
use tidelog_broker::offline::Report;
use tidelog_client::Offset;

use crate::report::human;

#[derive(Serialize)]
pub struct Findings {
    logs: u64,
    sound_bytes: u64,
    repaired: bool,
    damage: Vec<Damage>,
    presumed_aborted: Vec<Abort>,
    adopted_topics: Vec<String>,
}

#[derive(Serialize)]
struct Damage {
    /// `None` for the checkpoint and the journal.
    topic: Option<String>,
    partition: Option<u32>,
    cause: String,
    lost: Option<Offsets>,
    /// Whether `lost` goes past the log's true end, which is unknown.
    open_ended: bool,
    kept_in: Option<String>,
}

#[derive(Serialize)]
struct Abort {
    topic: String,
    partition: u32,
    producer_id: String,
    offsets: Offsets,
}

/// A range of offsets that includes both ends.
#[derive(Serialize)]
struct Offsets {
    first: u64,
    last: u64,
}

impl From<&Range<Offset>> for Offsets {
    fn from(offsets: &Range<Offset>) -> Offsets {
        Offsets { first: offsets.start.0, last: offsets.end.0 - 1 }
    }
}

impl fmt::Display for Offsets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Offsets { first, last } if first == last => write!(f, "offset {first}"),
            Offsets { first, last } => write!(f, "offsets {first} to {last}"),
        }
    }
}

impl Findings {
    pub fn new(report: &Report, is_repair: bool) -> Findings {
        let damage = report.damage.iter().map(|it| Damage {
            topic: it.log.as_ref().map(|log| log.topic.clone()),
            partition: it.log.as_ref().map(|log| log.partition),
            cause: it.cause.clone(),
            lost: (!it.lost.is_empty()).then(|| (&it.lost).into()),
            open_ended: it.is_open_ended,
            kept_in: it.kept_in.as_ref().map(|path| path.to_string_lossy().into_owned()),
        });
        let aborts = report.presumed_aborted.iter().map(|it| Abort {
            topic: it.log.topic.clone(),
            partition: it.log.partition,
            producer_id: it.producer_id.to_string(),
            offsets: (&it.offsets).into(),
        });
        Findings {
            logs: report.logs,
            sound_bytes: report.sound_bytes,
            repaired: is_repair && !report.damage.is_empty(),
            damage: damage.collect(),
            presumed_aborted: aborts.collect(),
            adopted_topics: report.adopted.clone(),
        }
    }

    fn has_lost_in(&self, log: &str) -> bool {
        self.damage.iter().any(|it| it.topic.as_deref() == Some(log) && it.lost.is_some())
    }
}

/// For each internal log, what the user needs to know if that log has lost records.
const CONSEQUENCES: [(&str, &str); 3] = [
    (
        "(catalog)",
        "a topic may have its earlier settings again; a repair pauses expiry on every topic, so check each one and then run `tidelog topic alter TOPIC --unset retention.paused`",
    ),
    (
        "(bookmarks)",
        "a group may be at an earlier bookmark, or have none; check with `tidelog group describe`",
    ),
    (
        "(transactions)",
        "a transaction that was not complete is aborted wherever it has no marker yet",
    ),
];

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Damage { topic, partition, cause, lost, open_ended, kept_in } in &self.damage {
            match topic.as_ref().zip(*partition) {
                Some((topic, partition)) => writeln!(f, "{topic} partition {partition}: {cause}")?,
                None => writeln!(f, "{cause}")?,
            }
            match lost {
                Some(Offsets { first, last }) if *open_ended => {
                    writeln!(
                        f,
                        "  lost: everything from offset {first} on; new records get offsets past {last}"
                    )?;
                }
                Some(offsets) => writeln!(f, "  lost: {offsets}")?,
                None => {}
            }
            kept_in.iter().try_for_each(|path| writeln!(f, "  the bytes are kept in {path:?}"))?;
        }
        for Abort { topic, partition, producer_id, offsets } in &self.presumed_aborted {
            writeln!(
                f,
                "{topic} partition {partition}: the outcome of producer {producer_id}'s transaction in {offsets} is lost, so it counts as aborted"
            )?;
        }
        for name in &self.adopted_topics {
            writeln!(f, "topic {name:?} holds partitions that the catalog had lost")?;
        }
        for (log, consequence) in CONSEQUENCES.iter().filter(|(log, _)| self.has_lost_in(log)) {
            writeln!(f, "since {log} has lost records, {consequence}")?;
        }
        let (logs, bytes) = (human::count(self.logs, "log"), human::bytes(self.sound_bytes));
        let places = human::count(self.damage.len() as u64, "place");
        let verdict = match (
            self.damage.is_empty(),
            self.repaired,
            self.damage.iter().any(|it| it.lost.is_some()),
        ) {
            (true, ..) => "no damage".to_owned(),
            (_, true, true) => format!("repaired {places}"),
            (_, true, false) => format!("repaired {places}, and no offset is lost"),
            (_, false, _) => format!("damage in {places}"),
        };
        writeln!(f, "read {bytes} of sound entries in {logs}: {verdict}")
    }
}
