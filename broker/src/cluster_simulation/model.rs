//! What the clients have sent and been told, against which every answer and every copy is checked.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use tidelog_protocol::batch::{Builder, Producer};
use tidelog_protocol::{Compression, Error, ErrorKind, Isolation, Offset, Timestamp};
use tidelog_replication::TopicSpec;
use tidelog_storage::log::{Entry, LogId};
use uuid::Uuid;

/// A batch's place in [`Model::batches`], which each of its records carries in a header.
pub type Serial = usize;

/// A transaction's place in [`Model::transactions`].
pub type TxnId = usize;

/// The records of a log, as their batches' serials and their places in those.
pub type Records = BTreeMap<Offset, (Serial, usize)>;

#[derive(Default)]
pub struct Model {
    pub topics: BTreeMap<Uuid, TopicModel>,
    pub logs: BTreeMap<LogId, LogModel>,
    pub batches: Vec<SentBatch>,
    pub transactions: Vec<Fate>,
    /// The commits that each group's only client has made, in order. Each stores its place here.
    pub bookmarks: BTreeMap<String, Vec<SentBookmark>>,
    pub producer_ids: BTreeSet<i64>,
    /// Whether any machine may have lost what it had not synced.
    pub may_lose_unsynced: bool,
    pub has_damage: bool,
}

pub struct TopicModel {
    pub name: String,
    pub is_sync: bool,
    pub is_compacted: bool,
    /// Whether it has ever been asked to have a TTL or a size cap.
    pub may_expire: bool,
    pub may_be_deleted: bool,
    pub is_deleted: bool,
}

#[derive(Default)]
pub struct LogModel {
    /// Every record that has been acknowledged or read.
    pub records: Records,
    /// The highest end that each leader epoch has shown.
    pub ends: BTreeMap<u64, Offset>,
    pub trim_asked: Offset,
    pub trim_acknowledged: Offset,
    /// Whether an `async` log has been led by a replica that may have lacked committed records.
    pub may_have_lost: bool,
}

pub struct SentBatch {
    pub log: LogId,
    pub producer: Producer,
    pub txn: Option<TxnId>,
    /// Each record's key, and the length of its value unless it is a tombstone.
    pub records: Vec<(u8, Option<usize>)>,
    pub made_at: Duration,
    /// How many attempts to append it have not been refused.
    pub attempts: u32,
    pub offset: Option<Offset>,
    pub acknowledged_at: Option<Offset>,
}

pub struct SentBookmark {
    pub txn: Option<TxnId>,
    /// How many attempts to store it have not been refused.
    pub attempts: u32,
    pub is_acknowledged: bool,
}

/// What is known of a transaction's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Open,
    CommitAsked,
    Committed,
    Aborted,
}

impl SentBatch {
    pub fn encode(&self, serial: Serial) -> Bytes {
        let mut builder = Builder::default();
        for (index, (key, length)) in self.records.iter().enumerate() {
            let (tag, value) =
                (format!("{serial} {index}"), length.map(|it| vec![serial as u8; it]));
            let headers = std::iter::once(("record", Some(tag.as_bytes())));
            builder.push(Timestamp(0), Some(&[*key][..]), value.as_deref(), headers);
        }
        let packed = builder.pack(Compression::None);
        if self.txn.is_some() { packed.in_transaction() } else { packed }.finish(self.producer)
    }
}

impl Model {
    pub fn log(&mut self, log: LogId) -> &mut LogModel {
        self.logs.entry(log).or_default()
    }

    pub fn incomplete_replica_leads(&mut self, log: LogId, spec: &TopicSpec) {
        let is_sync = self.topics.get(&log.topic).map_or(spec.is_sync, |it| it.is_sync);
        assert!(!is_sync, "1: {log} is led by a replica that may lack committed records");
        let may_have_lost = self.may_lose_unsynced;
        self.log(log).may_have_lost |= may_have_lost;
    }

    /// Whether retention or a trim may have removed this offset.
    pub fn may_have_removed(&mut self, log: LogId, offset: Offset) -> bool {
        self.topics[&log.topic].may_expire || offset < self.log(log).trim_asked
    }

    pub fn check_error(&self, error: &Error) {
        let is_damage = error.kind() == ErrorKind::Corrupt;
        assert!(!is_damage || self.has_damage, "9: nothing is damaged, but: {error}");
        assert!(error.kind() != ErrorKind::Internal, "{error}");
    }

    pub fn append_failed(&mut self, serial: Serial, error: &Error) {
        let batch = &mut self.batches[serial];
        batch.attempts -= u32::from(error.kind() != ErrorKind::OutcomeUnknown);
        assert!(
            batch.attempts > 0 || batch.offset.is_none(),
            "4: batch {serial} is stored, but: {error}"
        );
    }

    pub fn acknowledged(&mut self, serial: Serial, offset: Offset, epoch: u64) {
        self.place(serial, offset);
        let batch = &mut self.batches[serial];
        batch.acknowledged_at = Some(offset);
        let (log, end) = (batch.log, offset + batch.records.len() as u64);
        self.end_shown(log, epoch, end);
    }

    pub fn end_shown(&mut self, log: LogId, epoch: u64, end: Offset) {
        let known = self.log(log).ends.entry(epoch).or_default();
        *known = end.max(*known);
    }

    /// Takes note that a batch is committed at `offset`.
    fn place(&mut self, serial: Serial, offset: Offset) {
        let SentBatch { log, attempts, .. } = self.batches[serial];
        assert!(attempts > 0, "4: batch {serial} was refused, but is at {offset} of {log}");
        if self.log(log).may_have_lost {
            return;
        }
        let first = *self.batches[serial].offset.get_or_insert(offset);
        assert!(first == offset, "5: batch {serial} is both at {first} and at {offset} of {log}");
        for index in 0..self.batches[serial].records.len() {
            let (at, record) = (offset + index as u64, (serial, index));
            let old = *self.log(log).records.entry(at).or_insert(record);
            assert_eq!(old, record, "2: offset {at} of {log} names two records");
        }
    }

    /// Checks an entry that a replica has as committed, and returns its records.
    pub fn read(&mut self, log: LogId, entry: &Entry, isolation: Isolation) -> Records {
        let mut found = Records::new();
        if entry.head.records() == 0 {
            return found;
        }
        let records = entry.batch().unpack(usize::MAX).expect("9: a batch is served whole");
        for record in records.iter() {
            let record = record.expect("9: a record is served whole");
            let tag = { record.headers }
                .next()
                .and_then(|(_, tag)| str::from_utf8(tag?).ok()?.split_once(' '));
            let [serial, index] = <[&str; 2]>::from(tag.expect("it has a tag"))
                .map(|it| it.parse::<usize>().expect("it is a number"));
            let batch = &self.batches[serial];
            let ((key, length), txn) = (batch.records[index], batch.txn);
            let value = length.map(|it| vec![serial as u8; it]);
            let is_same = batch.log == log
                && (record.key, record.value) == (Some(&[key][..]), value.as_deref());
            assert!(is_same, "9: offset {} of {log} is not what was sent", record.offset);
            self.place(serial, Offset(record.offset.0 - index as u64));
            if let (Some(txn), Isolation::Committed) = (txn, isolation) {
                self.ended(txn, Fate::Committed);
            }
            found.insert(record.offset, (serial, index));
        }
        found
    }

    /// Takes note that a client has been told, or a reader has been shown, how a transaction has ended.
    pub fn ended(&mut self, txn: TxnId, fate: Fate) {
        let known = std::mem::replace(&mut self.transactions[txn], fate);
        let is_possible = known == fate
            || known == Fate::CommitAsked
            || (known, fate) == (Fate::Open, Fate::Aborted);
        assert!(is_possible, "6: transaction {txn} was {known:?}, and now seems {fate:?}");
    }

    fn is_committed(&self, txn: Option<TxnId>) -> bool {
        txn.is_none_or(|txn| self.transactions[txn] == Fate::Committed)
    }

    /// The records among `offsets` that a reader has to be shown, unless compaction has removed them.
    fn visible(&self, log: LogId, offsets: Range<Offset>, isolation: Isolation) -> Records {
        let all = self.logs.get(&log).into_iter().flat_map(|it| it.records.range(offsets.clone()));
        let is_visible = |serial: Serial| {
            isolation == Isolation::Uncommitted || self.is_committed(self.batches[serial].txn)
        };
        all.filter(|(_, (serial, _))| is_visible(*serial))
            .map(|(at, record)| (*at, *record))
            .collect()
    }

    /// Checks that a fetch of `offsets` has left out nothing.
    pub fn check_fetch(
        &mut self,
        log: LogId,
        offsets: Range<Offset>,
        isolation: Isolation,
        found: &Records,
    ) {
        if !self.topics[&log.topic].is_compacted && !self.log(log).may_have_lost {
            let skipped = self
                .visible(log, offsets, isolation)
                .into_keys()
                .find(|at| !found.contains_key(at));
            assert_eq!(skipped, None, "7: a reader of {log} has skipped an offset");
        }
    }

    /// Forgets what an `async` log may have lost, once it can lose no more. A transaction's batches stay,
    /// since they are synced before they are acknowledged.
    pub fn forget_unsynced(&mut self, log: LogId) {
        if std::mem::take(&mut self.log(log).may_have_lost) {
            let trim_asked = self.log(log).trim_asked;
            *self.log(log) = LogModel { trim_asked, ..LogModel::default() };
            for serial in 0..self.batches.len() {
                let batch = &mut self.batches[serial];
                if batch.log == log {
                    batch.offset = None;
                    if let Some(offset) = batch.acknowledged_at.filter(|_| batch.txn.is_some()) {
                        self.place(serial, offset);
                    }
                }
            }
        }
    }

    /// Checks all that a committed read finds in one copy of a log, which holds `offsets`.
    pub fn check_copy(&mut self, name: &str, log: LogId, offsets: Range<Offset>, found: &Records) {
        let start = offsets.start;
        let is_removed = start == Offset(0) || self.may_have_removed(log, Offset(start.0 - 1));
        assert!(is_removed, "1: {name} starts at {start} for no reason");
        let last = self.log(log).records.keys().next_back().copied();
        assert!(
            last < Some(offsets.end),
            "1: {name} ends at {}, and has lost {last:?}",
            offsets.end
        );

        let content = |(serial, index): &(Serial, usize)| self.batches[*serial].records[*index];
        let expected = self.visible(log, offsets, Isolation::Committed);
        for (at, record) in expected.iter().filter(|(at, _)| !found.contains_key(at)) {
            assert!(self.topics[&log.topic].is_compacted, "1: {name} has lost {record:?} at {at}");
            let key = content(record).0;
            let latest = found.iter().rev().find(|(_, it)| content(it).0 == key).map(|(at, _)| at);
            let is_deleted = expected.range(*at..).any(|(_, it)| content(it) == (key, None));
            match latest {
                Some(latest) => {
                    assert!(latest > at, "8: {name} has key {key} from {latest}, and not from {at}")
                }
                None => assert!(
                    is_deleted || self.may_be_deleted_unseen(log, key),
                    "8: {name} has lost key {key} at {at}"
                ),
            }
        }
    }

    /// Whether the log may have had a tombstone for `key` that was compacted away before anyone saw it.
    fn may_be_deleted_unseen(&self, log: LogId, key: u8) -> bool {
        let is_unseen = |it: &&SentBatch| it.log == log && it.attempts > 0 && it.offset.is_none();
        self.batches.iter().filter(is_unseen).any(|it| it.records.contains(&(key, None)))
    }

    /// Checks the commit that a group is found to have stored. An `is_latest` one has to be no older than
    /// any that is known to have taken effect.
    pub fn check_bookmark(&mut self, group: &str, found: Option<usize>, is_latest: bool) {
        if let Some(found) = found {
            let SentBookmark { txn, attempts, .. } = self.bookmarks[group][found];
            assert!(attempts > 0, "4: bookmark {found} of {group} was refused, but is stored");
            txn.into_iter().for_each(|txn| self.ended(txn, Fate::Committed));
        }
        let due = self.bookmarks[group]
            .iter()
            .rposition(|it| it.is_acknowledged && self.is_committed(it.txn));
        assert!(
            !is_latest || found >= due,
            "6: {group} has bookmark {found:?}, and has lost {due:?}"
        );
    }
}
