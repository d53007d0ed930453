//! Readers that follow a partition, and the checks that read everything back.

use std::collections::BTreeMap;

use tidelog_protocol::batch::Record;
use tidelog_protocol::{ErrorKind, Isolation, Offset, Position, Timestamp};
use tidelog_storage::log::LogId;

use super::clients::Reader;
use super::events::Event;
use super::model::ReadRecord;
use super::plan::pick;
use super::world::{World, note};
use crate::{Fetched, ReadFrom};

/// All the records that a partition returns at one isolation level.
#[derive(Debug, PartialEq, Eq)]
pub struct Scan {
    pub records: Vec<ReadRecord>,
    pub end: u64,
    /// Whether no open transaction holds the end back.
    pub is_settled: bool,
}

impl Reader {
    fn new(log: LogId, isolation: Isolation) -> Reader {
        Reader { log, next: ReadFrom { isolation, ..ReadFrom::default() } }
    }
}

impl World {
    pub fn read(&mut self) {
        let index = self.rng.usize(..self.readers.len());
        let isolation = pick(&mut self.rng, &[Isolation::Committed, Isolation::Uncommitted]);
        let reader = self.readers[index].filter(|it| self.model.partitions.contains_key(&it.log));
        let Some(mut reader) = reader.or_else(|| Some(Reader::new(self.any_log()?, isolation)))
        else {
            return;
        };
        let max_bytes = pick(&mut self.rng, &[1, 500, 1 << 20, 1 << 20]);
        self.fetch(&mut reader, max_bytes);
        self.readers[index] = Some(reader);
    }

    /// Fetches from the position of `reader`, and has the model check the result.
    fn fetch(&mut self, reader: &mut Reader, max_bytes: u64) -> Option<(Fetched, Vec<ReadRecord>)> {
        let Reader { log, next: ReadFrom { position, epoch, isolation } } = *reader;
        let topic = self.topic_of(log)?;
        let (broker, from) = (self.broker(), reader.next);
        let at_once = broker.fetch_from_memory(&topic, log.partition, from, max_bytes.into());
        let at_once = at_once.filter(|it| !it.entries.is_empty());
        let is_from_memory = at_once.is_some();
        let result =
            at_once.map_or_else(|| broker.fetch(&topic, log.partition, from, max_bytes), Ok);
        self.events.add(Event::ReadsFromMemory, is_from_memory);
        let kind = result.as_ref().err().map(|error| error.kind());
        if let Some(ErrorKind::OffsetOutOfRange { requested, start, .. }) = kind {
            assert!(requested < start, "2: {reader:?} is past the end");
            self.model
                .partitions
                .get_mut(&log)?
                .observe_start(start.0, &mut self.model.transactions);
            *reader = Reader::new(log, isolation);
            return None;
        }
        let fetched = self.answer(&reader, result, &[]).done()?;
        let Fetched { from, next, start, last_stable: stable, high_watermark: committed, .. } =
            fetched;
        note!(self, "    {from}..{next} of {start}..{stable}..{committed}");
        let partition_model = self.model.partitions.get_mut(&log).expect("its topic is in service");
        if let Position::Offset(offset) = position {
            partition_model.check_truncation(offset.0, epoch, from.0);
            self.events.add(Event::ReadersTruncated, from < offset);
        } else {
            assert_eq!(from, start, "7: a reader of {log} did not begin at its start");
        }
        let seen = partition_model.read(
            &fetched,
            isolation,
            broker.services.partitions.expiry_time(),
            &mut self.model.transactions,
        );
        self.events.add(Event::RecordsRead, seen.len() as u64);
        reader.next =
            ReadFrom { position: Position::Offset(next), epoch: fetched.epoch, isolation };
        Some((fetched, seen))
    }

    /// Shows `visit` each read from the start of `log` to its end, and returns the last.
    fn read_through(
        &mut self,
        log: LogId,
        isolation: Isolation,
        mut visit: impl FnMut(&Fetched, Vec<ReadRecord>),
    ) -> Option<Fetched> {
        let mut reader = Reader::new(log, isolation);
        loop {
            let (fetched, seen) = self.fetch(&mut reader, 1 << 20)?;
            visit(&fetched, seen);
            if fetched.next == fetched.end {
                return Some(fetched);
            }
        }
    }

    pub fn scan(&mut self, log: LogId, isolation: Isolation) -> Option<Scan> {
        let mut records = Vec::new();
        let last = self.read_through(log, isolation, |_, seen| records.extend(seen))?;
        Some(Scan { records, end: last.end.0, is_settled: last.last_stable == last.high_watermark })
    }

    /// Reads back every partition and bookmark, and returns what each committed reader got.
    pub fn read_back(&mut self) -> Vec<Option<Scan>> {
        let logs: Vec<_> = self.model.partitions.keys().copied().collect();
        let scans = logs.into_iter().map(|log| self.read_back_partition(log)).collect();
        self.read_back_bookmarks();
        scans
    }

    fn read_back_partition(&mut self, log: LogId) -> Option<Scan> {
        let scan = self.scan(log, Isolation::Committed)?;
        self.model.partitions[&log].check_deletions(
            &scan.records,
            scan.end,
            &self.model.transactions,
        );
        if !scan.is_settled {
            self.scan(log, Isolation::Uncommitted)?;
        }
        self.check_searches(log, &scan)?;
        self.check_keys(log)?;
        Some(scan)
    }

    /// Checks that looking up each key of the topic agrees with reading all of it.
    fn check_keys(&mut self, log: LogId) -> Option<()> {
        let (broker, topic) = (self.broker(), self.topic_of(log)?);
        if !topic.def.settings.compact || log.partition > 0 {
            return Some(());
        }
        let mut last = BTreeMap::<_, BTreeMap<_, _>>::new();
        for partition in 0..topic.def.partitions() {
            self.read_through(LogId { partition, ..log }, Isolation::Committed, |fetched, _| {
                for entry in fetched.visible() {
                    let note = |_: &_, it: Record| {
                        if let Some(key) = it.key.filter(|_| it.offset >= fetched.from) {
                            let facts = (
                                entry.head.stamp.append_time,
                                it.value.map(|_| (partition, it.offset)),
                            );
                            last.entry(key.to_vec()).or_default().insert(partition, facts);
                        }
                        None::<()>
                    };
                    broker.find_record(entry, note).expect("it has just been read");
                }
            })?;
        }
        for (key, records) in last {
            let found = self.answer("a look-up", broker.latest(&topic, &key), &[]).done()?;
            let (found, time) = (
                found.map(|(partition, it)| (partition, it.offset)),
                records.values().map(|it| it.0).max()?,
            );
            assert!(
                records.values().any(|it| *it == (time, found)),
                "10: {key:?} is at {records:?}, not {found:?}"
            );
        }
        Some(())
    }

    /// Checks that what the indexes and summaries answer agrees with a `scan`.
    fn check_searches(&mut self, log: LogId, scan: &Scan) -> Option<()> {
        let (broker, topic) = (self.broker(), self.topic_of(log)?);
        let stats = topic.stats().swap_remove(log.partition as usize);
        let count = self.answer("counting", stats, &[]).done()?.records;
        assert_eq!(count, scan.records.len() as u64, "10: {log} miscounts its records");

        let ReadRecord { offset, event_time, append_time } = *self.rng.choice(&scan.records)?;
        let first_from = |is_reached: &dyn Fn(&ReadRecord) -> bool| {
            scan.records.iter().find(|it| is_reached(it)).map(|it| it.offset)
        };
        let just_after = |time: Timestamp| Timestamp(time.0 + 1);
        for (position, expected) in [
            (Position::EventTime(event_time), first_from(&|it| it.event_time >= event_time)),
            (Position::AppendTime(append_time), first_from(&|it| it.append_time >= append_time)),
            (
                Position::AppendTime(just_after(append_time)),
                first_from(&|it| it.append_time > append_time),
            ),
        ] {
            let located = broker.locate(
                &topic,
                &[log.partition],
                ReadFrom { position, ..ReadFrom::default() },
            );
            let found = self.answer(position, located, &[]).done()?[0].offset.0;
            assert_eq!(first_from(&|it| it.offset >= found), expected, "10: {position:?} in {log}");
        }
        let (position, epoch) = (Position::Offset(Offset(offset)), self.partition_model(log).epoch);
        let mut reader = Reader { log, next: ReadFrom { position, epoch, ..ReadFrom::default() } };
        let (_, seen) = self.fetch(&mut reader, 1)?;
        assert_eq!(
            seen.first().map(|it| it.offset),
            Some(offset),
            "10: a read in {log} went astray"
        );
        Some(())
    }
}
