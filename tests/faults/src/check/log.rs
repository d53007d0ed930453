//! What the broker holds at the end of a run, as a committed reader sees it.

use std::collections::{BTreeMap, HashMap};

use crate::history::Record;

pub struct Log {
    pub partitions: Vec<Partition>,
    pub copiers: Vec<Copier>,
}

pub struct Partition {
    pub topic: String,
    pub number: u32,
    pub promise: Promise,
    /// By offset.
    pub records: BTreeMap<u64, Record>,
}

/// What a partition has to keep of the records that were acknowledged or read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    Everything,
    /// Each key's latest record, even if that is a tombstone.
    Latest,
    /// Any of them, in order and once each. This is all that `async` promises over a power cut.
    Order,
}

/// Transactions that copy one partition of a topic to the same partition of another.
pub struct Copier {
    pub from: String,
    pub to: String,
    pub partition: u32,
    pub bookmark: u64,
}

impl Log {
    pub fn partition(&self, topic: &str, number: u32) -> &Partition {
        let mut partitions = self.partitions.iter();
        partitions.find(|it| it.topic == topic && it.number == number).expect("it was read")
    }
}

/// Finds records in a [`Log`].
#[derive(Default)]
pub(super) struct Index<'a> {
    promises: HashMap<&'a str, Promise>,
    first_offsets: HashMap<&'a Record, u64>,
    /// In compacted partitions, the last offset of each key.
    latest: HashMap<(&'a str, u32, &'a str), u64>,
}

impl<'a> Index<'a> {
    pub fn of(log: &'a Log) -> Index<'a> {
        let mut index = Index::default();
        for Partition { topic, number, promise, records } in &log.partitions {
            index.promises.insert(topic, *promise);
            for (&offset, record) in records {
                index.first_offsets.entry(record).or_insert(offset);
                if *promise == Promise::Latest {
                    index.latest.insert((topic, *number, &record.key), offset);
                }
            }
        }
        index
    }

    pub fn promise(&self, record: &Record) -> Option<Promise> {
        self.promises.get(&*record.topic).copied()
    }

    pub fn offset(&self, record: &Record) -> Option<u64> {
        self.first_offsets.get(record).copied()
    }

    /// Whether compaction was free to remove `record` from `offset`.
    pub fn is_superseded(&self, record: &Record, offset: u64) -> bool {
        let latest = self.latest.get(&(&*record.topic, record.partition, &*record.key));
        latest.is_some_and(|&latest| latest > offset)
    }
}
