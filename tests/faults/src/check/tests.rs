use super::Anomaly::*;
use super::*;
use crate::history::Outcome::{Done, Refused, Unknown};
use crate::history::Stamp;

/// A run on one partition, in which one writer's records are known by their numbers.
struct Run {
    history: Vec<Event>,
    readers: Vec<&'static str>,
    log: Log,
}

/// Records 1 and 11 have the same key.
fn record(number: u64) -> Record {
    let stamp = Stamp { writer: "writer".into(), number, source: None };
    Record { topic: "topic".into(), partition: 0, key: (number % 10).to_string(), stamp }
}

/// A run whose log ends up with these offsets and numbers.
fn stored(records: &[(u64, u64)]) -> Run {
    let records = records.iter().map(|&(offset, number)| (offset, record(number))).collect();
    let partition =
        Partition { topic: "topic".into(), number: 0, promise: Promise::Everything, records };
    let log = Log { partitions: vec![partition], copiers: Vec::new() };
    Run { history: Vec::new(), readers: Vec::new(), log }
}

impl Run {
    fn promising(mut self, promise: Promise) -> Run {
        self.log.partitions[0].promise = promise;
        self
    }

    fn then(mut self, fact: Fact) -> Run {
        self.history.push(Event { worker: "worker".into(), fact });
        self
    }

    fn acknowledged(self, records: &[(u64, u64)]) -> Run {
        records.iter().fold(self, |run, &(offset, number)| {
            let write = Write { record: record(number), offset: Some(offset) };
            run.then(Fact::Wrote { write, outcome: Done })
        })
    }

    fn failed(self, number: u64, outcome: Outcome) -> Run {
        self.then(Fact::Wrote { write: Write { record: record(number), offset: None }, outcome })
    }

    fn transacted(self, records: &[(u64, u64)], outcome: Outcome) -> Run {
        let write = |&(offset, number)| Write { record: record(number), offset: Some(offset) };
        self.then(Fact::Transacted { writes: records.iter().map(write).collect(), outcome })
    }

    fn read(mut self, records: &[(u64, u64)]) -> Run {
        self.readers = vec!["worker"];
        let read = |&(offset, number)| Fact::Read { record: record(number), offset };
        records.iter().map(read).fold(self, Run::then)
    }

    fn bookmarked(self, number: u64, outcome: Outcome) -> Run {
        self.then(Fact::Bookmarked { group: "group".into(), number, outcome })
    }

    fn found(self, number: u64) -> Run {
        self.then(Fact::FoundBookmark { group: "group".into(), number })
    }

    /// One committed transaction has copied the records at `sources`.
    fn copied(mut self, sources: &[u64], bookmark: u64) -> Run {
        let copy = |(offset, &source)| {
            let stamp = Stamp { writer: "copier".into(), number: offset, source: Some(source) };
            (offset, Record { topic: "copies".into(), stamp, ..record(0) })
        };
        let records: BTreeMap<_, _> = (0..).zip(sources).map(copy).collect();
        let write = |(offset, record)| Write { record, offset: Some(offset) };
        let writes = records.clone().into_iter().map(write).collect();
        let (from, to) = ("topic".to_owned(), "copies".to_owned());
        let promise = Promise::Everything;
        self.log.partitions.push(Partition { topic: to.clone(), number: 0, promise, records });
        self.log.copiers.push(Copier { from, to, partition: 0, bookmark });
        self.then(Fact::Transacted { writes, outcome: Done })
    }

    #[track_caller]
    fn shows(self, expected: &[Anomaly]) {
        let findings = check(&self.history, &self.readers, &self.log);
        assert!(findings.keys().eq(expected), "{findings:#?}");
    }
}

const TWO: &[(u64, u64)] = &[(0, 1), (1, 2)];

fn sound() -> Run {
    stored(TWO).acknowledged(TWO)
}

#[test]
fn a_sound_run_shows_nothing() {
    sound().read(TWO).found(0).bookmarked(1, Done).found(1).shows(&[]);
    sound().copied(&[0, 1], 2).shows(&[]);
}

#[test]
fn an_acknowledged_record_must_be_stored() {
    stored(&[(0, 1)]).acknowledged(TWO).shows(&[LostRecord]);
}

#[test]
fn a_record_of_unknown_outcome_may_be_missing_or_late() {
    stored(&[]).failed(1, Unknown).shows(&[]);
    stored(&[(0, 2), (1, 1)]).failed(1, Unknown).acknowledged(&[(0, 2)]).shows(&[]);
}

#[test]
fn a_refused_record_must_not_be_stored() {
    stored(&[]).failed(1, Refused).shows(&[]);
    stored(&[(0, 1)]).failed(1, Refused).shows(&[RefusedButStored]);
}

#[test]
fn a_stored_record_must_have_been_sent() {
    stored(&[(0, 1)]).shows(&[NeverSent]);
}

#[test]
fn a_record_is_stored_once() {
    stored(&[(0, 1), (1, 1)]).failed(1, Unknown).shows(&[Doubled]);
}

#[test]
fn a_writers_records_are_stored_in_order() {
    stored(&[(0, 2), (1, 1)]).acknowledged(&[(1, 1), (0, 2)]).shows(&[Reordered]);
}

#[test]
fn a_record_keeps_its_offset() {
    stored(&[(1, 1)]).acknowledged(&[(0, 1)]).shows(&[Moved]);
}

#[test]
fn an_offset_names_one_record_even_if_that_was_aborted() {
    stored(&[(0, 2)]).transacted(&[(0, 1)], Refused).failed(2, Unknown).shows(&[OffsetReused]);
}

#[test]
fn a_record_that_was_read_must_be_stored() {
    stored(&[]).failed(1, Unknown).read(&[(0, 1)]).shows(&[ReadThenLost]);
}

#[test]
fn a_reader_takes_every_record_once_and_in_order() {
    sound().read(&[(1, 2)]).shows(&[Skipped]);
    sound().read(&[(0, 1)]).shows(&[Skipped]);
    sound().read(&[(0, 1), (1, 2), (1, 2)]).shows(&[Doubled]);
    sound().read(&[(1, 2), (0, 1)]).shows(&[Reordered]);
}

#[test]
fn a_committed_transaction_must_be_stored() {
    stored(TWO).transacted(TWO, Done).shows(&[]);
    stored(&[]).transacted(TWO, Done).shows(&[LostTransaction]);
}

#[test]
fn a_transaction_is_all_or_nothing() {
    stored(TWO).transacted(TWO, Unknown).shows(&[]);
    stored(&[]).transacted(TWO, Unknown).shows(&[]);
    stored(&[(0, 1)]).transacted(TWO, Unknown).shows(&[PartialTransaction]);
    stored(&[(1, 2)]).transacted(TWO, Done).shows(&[PartialTransaction]);
}

#[test]
fn an_aborted_transaction_is_never_read() {
    stored(TWO).transacted(TWO, Refused).shows(&[AbortedRead]);
    stored(&[]).transacted(TWO, Refused).read(&[(0, 1)]).shows(&[AbortedRead, ReadThenLost]);
}

#[test]
fn exactly_the_records_before_the_bookmark_are_copied() {
    sound().copied(&[0], 1).shows(&[]);
    sound().copied(&[0], 2).shows(&[Skipped]);
    sound().copied(&[0, 1], 1).shows(&[PartialTransaction]);
    sound().copied(&[0, 0, 1], 2).shows(&[Doubled]);
    sound().copied(&[1, 0], 2).shows(&[Reordered]);
}

#[test]
fn an_acknowledged_bookmark_must_be_found() {
    sound().bookmarked(1, Done).found(0).shows(&[LostBookmark]);
    sound().bookmarked(1, Done).bookmarked(2, Done).found(1).shows(&[LostBookmark]);
}

#[test]
fn a_bookmark_of_unknown_outcome_must_stay_once_it_is_found() {
    let unsure = || sound().bookmarked(1, Done).bookmarked(2, Unknown);
    unsure().found(1).found(2).shows(&[]);
    unsure().found(2).found(1).shows(&[LostBookmark]);
}

#[test]
fn compaction_may_remove_all_but_a_keys_latest_record() {
    let sent = [(0, 1), (1, 11)];
    stored(&[(1, 11)]).promising(Promise::Latest).acknowledged(&sent).read(&sent).shows(&[]);
    stored(&[(0, 1)]).promising(Promise::Latest).acknowledged(&sent).shows(&[LostRecord]);
    stored(&[(1, 2)]).promising(Promise::Latest).acknowledged(TWO).shows(&[LostRecord]);
    stored(&[(1, 11)]).acknowledged(&sent).shows(&[LostRecord]);
}

#[test]
fn an_async_topic_may_lose_its_tail_but_not_its_order() {
    let sent = [(0, 1), (1, 2), (1, 3)];
    let kept = |records| stored(records).promising(Promise::Order).acknowledged(&sent).read(&sent);
    kept(&[(0, 1), (1, 3)]).shows(&[]);
    kept(&[(0, 3), (1, 1)]).shows(&[Reordered]);
    kept(&[(0, 1), (1, 1)]).shows(&[Doubled]);
}

/// Whether replicas of one log diverge, if they have these offsets and numbers.
fn diverge(replicas: &[(Contents, &[(u64, u64)])]) -> bool {
    let entry =
        |&(offset, number)| (offset, Entry { key: record(number).key.into(), digest: number });
    let replicas = replicas.iter().enumerate().map(|(holder, &(contents, entries))| Replica {
        log: "topic/0".into(),
        holder: holder.to_string(),
        contents,
        entries: entries.iter().map(entry).collect(),
    });
    compare_replicas(&Vec::from_iter(replicas)).contains_key(&DivergedReplicas)
}

#[test]
fn replicas_in_sync_must_be_equal() {
    let third_differs = |third| diverge(&[TWO, TWO, third].map(|it| (Contents::Everything, it)));
    assert!(!third_differs(TWO));
    assert!(third_differs(&[(0, 1), (1, 12)]));
    assert!(third_differs(&[(0, 1)]));
    assert!(third_differs(&[(1, 2)]));
    assert!(third_differs(&[(0, 1), (1, 2), (2, 3)]));
}

#[test]
fn compacted_replicas_may_differ_only_in_superseded_records() {
    let uncompacted: &[_] = &[(0, 1), (1, 2), (2, 11)];
    let differs = |other| diverge(&[uncompacted, other].map(|it| (Contents::Latest, it)));
    assert!(!differs(&[(1, 2), (2, 11)]));
    assert!(differs(&[(0, 1), (1, 2)]));
    assert!(differs(&[(2, 11)]));
    assert!(differs(&[(0, 21), (1, 2), (2, 11)]));
}

#[test]
fn a_partial_replica_may_lack_records_but_not_contradict_them() {
    let differs = |partial| diverge(&[(Contents::Everything, TWO), (Contents::Some, partial)]);
    assert!(!differs(&[(0, 1)]));
    assert!(differs(&[(0, 11)]));
}
