//! Holds a history against the log as it ended up, and lists every broken promise. It does no I/O.

mod log;
mod replicas;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::history::{Event, Fact, Outcome, Record, Write};
use log::Index;
pub use log::{Copier, Log, Partition, Promise};
pub use replicas::{Contents, Entry, Replica, compare_replicas};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    /// An acknowledged record is not in the log.
    LostRecord,
    /// A group's bookmark is not the last that was acknowledged, nor one of unknown outcome.
    LostBookmark,
    /// None of a committed transaction is in the log.
    LostTransaction,
    /// Some of a transaction is in the log, and some is not.
    PartialTransaction,
    /// A committed read returned a record of an aborted transaction.
    AbortedRead,
    /// A record that was definitely refused is in the log, or was read.
    RefusedButStored,
    /// A record that nobody sent is in the log, or was read.
    NeverSent,
    /// A record that was read is not in the log.
    ReadThenLost,
    /// A record was stored, read or copied twice.
    Doubled,
    /// Records were stored, read or copied out of order.
    Reordered,
    /// A reader or a copier passed over a record.
    Skipped,
    /// A record's offset in the log is not the one that a client was told.
    Moved,
    /// One offset named two records.
    OffsetReused,
    /// Two replicas of a log hold different things.
    DivergedReplicas,
}

/// The cases of each anomaly, for a person to read.
pub type Findings = BTreeMap<Anomaly, Vec<String>>;

/// Each of `readers` is expected to have read all of the log.
pub fn check(history: &[Event], readers: &[&str], log: &Log) -> Findings {
    let mut checker = Checker {
        log,
        index: Index::of(log),
        sent: HashMap::new(),
        named: HashMap::new(),
        findings: Findings::new(),
    };
    checker.writes(history);
    log.partitions.iter().for_each(|partition| checker.contents(partition));
    readers.iter().for_each(|reader| checker.reads(history, reader));
    log.copiers.iter().for_each(|copier| checker.copies(copier));
    checker.bookmarks(history);
    checker.findings
}

struct Checker<'a> {
    log: &'a Log,
    index: Index<'a>,
    sent: HashMap<&'a Record, Sent>,
    /// The first record that each topic, partition and offset was seen to name.
    named: HashMap<(&'a str, u32, u64), &'a Record>,
    findings: Findings,
}

#[derive(Clone, Copy)]
struct Sent {
    outcome: Outcome,
    in_transaction: bool,
}

impl<'a> Checker<'a> {
    fn report(&mut self, anomaly: Anomaly, case: String) {
        self.findings.entry(anomaly).or_default().push(case);
    }

    fn writes(&mut self, history: &'a [Event]) {
        for event in history {
            match &event.fact {
                Fact::Wrote { write: Write { record, offset }, outcome } => {
                    self.sent.insert(record, Sent { outcome: *outcome, in_transaction: false });
                    if let Some(offset) = *offset {
                        self.must_remain(record, offset, Anomaly::LostRecord);
                    }
                }
                Fact::Transacted { writes, outcome } => self.transaction(writes, *outcome),
                _ => {}
            }
        }
    }

    fn transaction(&mut self, writes: &'a [Write], outcome: Outcome) {
        for Write { record, offset } in writes {
            self.sent.insert(record, Sent { outcome, in_transaction: true });
            if let Some(offset) = *offset {
                self.seen_at(record, offset);
            }
        }
        let Some(Write { record: first, .. }) = writes.first() else { return };
        let kept = writes.iter().filter(|it| self.index.offset(&it.record).is_some()).count();
        if kept == 0 && outcome == Outcome::Done {
            self.report(Anomaly::LostTransaction, format!("the one with {first}"));
        } else if kept != 0 && kept != writes.len() {
            let case = format!("{kept} of {} records, of the one with {first}", writes.len());
            self.report(Anomaly::PartialTransaction, case);
        }
    }

    /// A client was told that `record` is stored at `offset`.
    fn must_remain(&mut self, record: &'a Record, offset: u64, otherwise: Anomaly) {
        if self.index.promise(record) == Some(Promise::Order) {
            return;
        }
        self.seen_at(record, offset);
        if self.index.offset(record).is_none() && !self.index.is_superseded(record, offset) {
            self.report(otherwise, format!("{record} at {offset}"));
        }
    }

    fn seen_at(&mut self, record: &'a Record, offset: u64) {
        self.names(offset, record);
        if let Some(stored) = self.index.offset(record).filter(|&stored| stored != offset) {
            self.report(Anomaly::Moved, format!("{record} from {offset} to {stored}"));
        }
    }

    fn names(&mut self, offset: u64, record: &'a Record) {
        let first = *self.named.entry((&record.topic, record.partition, offset)).or_insert(record);
        if first != record {
            self.report(Anomaly::OffsetReused, format!("{offset} named {first} and {record}"));
        }
    }

    /// A committed read has returned `record`.
    fn must_be_wanted(&mut self, record: &Record) {
        let anomaly = match self.sent.get(record) {
            None => Anomaly::NeverSent,
            Some(Sent { outcome: Outcome::Refused, in_transaction: true }) => Anomaly::AbortedRead,
            Some(Sent { outcome: Outcome::Refused, .. }) => Anomaly::RefusedButStored,
            Some(_) => return,
        };
        self.report(anomaly, record.to_string());
    }

    fn contents(&mut self, partition: &'a Partition) {
        let mut latest = HashMap::new();
        for (&offset, record) in &partition.records {
            self.names(offset, record);
            self.must_be_wanted(record);
            if let Some(first) = self.index.offset(record).filter(|&first| first != offset) {
                self.report(Anomaly::Doubled, format!("{record} at {first} and {offset}"));
                continue;
            }
            // A record that was given up on may still have been on its way, and arrive late.
            if self.sent.get(record).is_some_and(|sent| sent.outcome == Outcome::Done)
                && let Some(before) = latest.insert(&record.stamp.writer, record.stamp.number)
                && before > record.stamp.number
            {
                self.report(Anomaly::Reordered, format!("{record} is stored after {before}"));
            }
        }
    }

    fn reads(&mut self, history: &'a [Event], reader: &str) {
        let mut offsets: HashMap<_, Vec<u64>> = HashMap::new();
        for event in history.iter().filter(|event| event.worker == reader) {
            if let Fact::Read { record, offset } = &event.fact {
                self.must_be_wanted(record);
                self.must_remain(record, *offset, Anomaly::ReadThenLost);
                offsets.entry((&record.topic, record.partition)).or_default().push(*offset);
            }
        }
        for partition in self.log.partitions.iter().filter(|it| it.promise != Promise::Order) {
            let read = offsets.remove(&(&partition.topic, partition.number)).unwrap_or_default();
            self.once_and_in_order(reader, partition, &read, u64::MAX);
        }
    }

    /// Copies and the bookmark move together, so those before it are copied, and no others.
    fn copies(&mut self, copier: &Copier) {
        let Copier { from, to, partition, bookmark } = copier;
        let originals = self.log.partition(from, *partition);
        let copies = self.log.partition(to, *partition).records.values();
        let copied: Vec<_> = copies.filter_map(|copy| copy.stamp.source).collect();
        self.once_and_in_order(&format!("the copier to {to}"), originals, &copied, *bookmark);
        if let Some(source) = copied.iter().find(|&source| source >= bookmark) {
            let case = format!("{to}/{partition} has a copy of {source}, bookmarked at {bookmark}");
            self.report(Anomaly::PartialTransaction, case);
        }
    }

    /// `who` should have taken each record before `end`, and has taken those at `offsets`.
    fn once_and_in_order(&mut self, who: &str, partition: &Partition, offsets: &[u64], end: u64) {
        let case =
            |offset| format!("{}/{} at {offset}, by {who}", partition.topic, partition.number);
        let (mut taken, mut highest) = (HashSet::new(), 0);
        for &offset in offsets {
            if !taken.insert(offset) {
                self.report(Anomaly::Doubled, case(offset));
            } else if offset < highest {
                self.report(Anomaly::Reordered, case(offset));
            }
            highest = highest.max(offset);
        }
        for (&offset, _) in partition.records.range(..end).filter(|it| !taken.contains(it.0)) {
            self.report(Anomaly::Skipped, case(offset));
        }
    }

    fn bookmarks(&mut self, history: &[Event]) {
        // For each group, the number that is known to be stored, and those that may yet be.
        let mut groups: HashMap<&str, (u64, HashSet<u64>)> = HashMap::new();
        for event in history {
            match &event.fact {
                Fact::Bookmarked { group, number, outcome } => {
                    let (known, possible) = groups.entry(group).or_default();
                    match outcome {
                        Outcome::Done => *known = *number,
                        Outcome::Unknown => drop(possible.insert(*number)),
                        Outcome::Refused => {}
                    }
                }
                Fact::FoundBookmark { group, number } => {
                    let (known, possible) = groups.entry(group).or_default();
                    if number != known && !possible.remove(number) {
                        let case = format!("{group} has bookmark {number} in place of {known}");
                        self.report(Anomaly::LostBookmark, case);
                    }
                    *known = *number;
                }
                _ => {}
            }
        }
    }
}
