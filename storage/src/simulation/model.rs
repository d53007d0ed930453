//! What each leader has written, and the checks of a replica against that.

use std::collections::BTreeMap;
use std::rc::Rc;

use tidelog_protocol::batch::Producer;
use tidelog_protocol::{Isolation, Offset, Timestamp};

use super::node::Node;
use crate::log::{Entry, View};

/// The producers have the ids below this. Those with odd ids write in transactions.
pub const PRODUCERS: i64 = 4;

/// One entry, as its leader stamped it.
#[derive(Debug, PartialEq)]
pub struct Written {
    pub base: Offset,
    pub end: Offset,
    pub epoch: u64,
    pub append_time: Timestamp,
    pub producer: Producer,
    pub kind: Kind,
    /// The key of each record. Every record's value is `serial`.
    pub keys: Vec<u8>,
    pub serial: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    Transactional,
    Marker { commits: bool },
}

type History = [Rc<Written>];

#[derive(Default)]
pub struct Model {
    /// By epoch, the whole log of that epoch's leader.
    histories: BTreeMap<u64, Vec<Rc<Written>>>,
    /// The entries below the highest high watermark that any replica has had.
    committed: Vec<Rc<Written>>,
}

fn below(history: &History, end: Offset) -> &History {
    &history[..history.partition_point(|entry| entry.end <= end)]
}

fn end_of(history: &History) -> Offset {
    history.last().map_or(Offset(0), |last| last.end)
}

/// Whether the transaction of the entry at index `at` commits, if `history` has its marker.
fn outcome(history: &History, at: usize) -> Option<bool> {
    let mut same = history[at..].iter().filter(|it| it.producer.id == history[at].producer.id);
    same.find_map(|entry| match entry.kind {
        Kind::Marker { commits } => Some(commits),
        _ => None,
    })
}

/// The entries of the transactions that have no marker in `history`.
fn open_entries(history: &History) -> impl Iterator<Item = &Rc<Written>> {
    let is_open =
        |at: &usize| history[*at].kind == Kind::Transactional && outcome(history, *at).is_none();
    (0..history.len()).filter(is_open).map(|at| &history[at])
}

pub fn read_all(view: &View) -> crate::disk::Result<Vec<Entry>> {
    let (mut entries, mut next) = (Vec::new(), view.start);
    while next < view.end {
        let read = view.read(next, 1 << 20)?;
        next = read.last().map_or(view.end, |last| last.head.batch.end_offset());
        entries.extend(read);
    }
    Ok(entries)
}

impl Model {
    pub fn committed_end(&self) -> Offset {
        end_of(&self.committed)
    }

    /// The entries that the node's log should have, going by its last entry's epoch and its end.
    pub fn log_of(&self, node: &Node) -> &History {
        let epoch =
            node.replica.with_partition(|it| it.log().expect("it is open").last_entry_epoch());
        let history = self.histories.get(&epoch).map_or(&[][..], Vec::as_slice);
        let log = below(history, node.marks().written);
        assert_eq!(
            end_of(log),
            node.marks().written,
            "no leader's log of epoch {epoch} ends there"
        );
        log
    }

    /// Takes note that `node` has begun to lead in `epoch`.
    pub fn begin_epoch(&mut self, epoch: u64, node: &Node) {
        let log = self.log_of(node).to_vec();
        assert!(self.histories.insert(epoch, log).is_none(), "epoch {epoch} is led twice");
    }

    pub fn last_append_time(&self, epoch: u64) -> Option<Timestamp> {
        self.histories[&epoch].last().map(|last| last.append_time)
    }

    pub fn push(&mut self, entry: Written) {
        self.histories.get_mut(&entry.epoch).expect("it has a leader").push(Rc::new(entry));
    }

    /// Checks that what the node takes to be committed agrees with what any other node ever has.
    pub fn check_high_watermark(&mut self, node: &Node) {
        let log = below(self.log_of(node), node.marks().high_watermark);
        let shared = log.len().min(self.committed.len());
        assert_eq!(log[..shared].last(), self.committed[..shared].last(), "two commits differ");
        let newly_committed = log[shared..].to_vec();
        self.committed.extend(newly_committed);
    }

    /// Checks that the node has every entry that has been committed.
    pub fn check_has_committed(&self, node: &Node) {
        assert!(self.log_of(node).starts_with(&self.committed), "a committed entry is lost");
    }

    /// Reads the node's whole log, and checks it and all that is derived from it.
    pub fn check_log(&self, node: &Node, is_compacted: bool) {
        let log = self.log_of(node);
        let view = node
            .replica
            .with_partition(|it| it.log().map(|log| log.view(log.written_end())))
            .unwrap();
        let mut found = BTreeMap::new();
        for entry in read_all(&view).unwrap() {
            let (stamp, batch) = (entry.head.stamp, entry.head.batch);
            let written = &log[log.partition_point(|it| it.end <= batch.base_offset)];
            assert_eq!(stamp.epoch, written.epoch, "the epoch at {}", batch.base_offset);
            if batch.count == 0 {
                continue;
            }
            let marker = stamp.marker.map(|marker| Kind::Marker { commits: marker.commits });
            let plain = if batch.is_transactional() { Kind::Transactional } else { Kind::Plain };
            assert_eq!(
                (batch.base_offset, batch.end_offset(), stamp.append_time, marker.unwrap_or(plain)),
                (written.base, written.end, written.append_time, written.kind)
            );
            let visited = entry.find_record(&node.storage.store, |_, record| {
                found.insert(
                    record.offset,
                    record.key.zip(record.value).map(|(k, v)| [k, v].concat()),
                );
                None::<()>
            });
            visited.unwrap();
        }
        for (at, written) in log.iter().enumerate() {
            let is_marker = matches!(written.kind, Kind::Marker { .. });
            assert!(!is_marker || written.base < view.start || found.contains_key(&written.base));
            for (offset, &key) in (written.base.0..).map(Offset).zip(&written.keys) {
                match found.get(&offset) {
                    Some(record) => {
                        assert_eq!(
                            *record,
                            Some([&[key][..], &written.serial.to_le_bytes()].concat())
                        )
                    }
                    None if offset < view.start => {}
                    None => assert!(
                        is_compacted && self.may_be_compacted(at, written, offset, key),
                        "offset {offset} is lost"
                    ),
                }
            }
        }
        assert!(view.start <= self.committed_end(), "the start has passed the high watermark");
        // A replica that is copying a compacted log learns of its producers as it goes.
        if !is_compacted || end_of(log) >= self.committed_end() {
            check_producers(node, log, is_compacted);
        }
        let committed = below(log, node.marks().high_watermark);
        if !is_compacted || end_of(committed) == self.committed_end() {
            check_last_stable(node, committed);
        }
        check_committed_read(node, committed);
    }

    /// Whether the record is committed, and is either aborted or replaced by a committed one.
    fn may_be_compacted(&self, at: usize, written: &Rc<Written>, offset: Offset, key: u8) -> bool {
        let committed = &self.committed;
        let fate = |at: usize| match committed[at].kind {
            Kind::Transactional => outcome(committed, at),
            _ => Some(true),
        };
        let replaces = |at: usize| {
            let mut records = (committed[at].base.0..).zip(&committed[at].keys);
            records.any(|(later, other)| later > offset.0 && *other == key)
                && fate(at) == Some(true)
        };
        committed.get(at) == Some(written)
            && (fate(at) == Some(false) || (at..committed.len()).any(replaces))
    }
}

fn check_producers(node: &Node, log: &History, is_compacted: bool) {
    // Compaction may have dropped batches that the leader no longer remembered when it was copied.
    let remembered = if is_compacted { 1 } else { 5 };
    for id in 0..PRODUCERS {
        let state =
            node.replica.with_partition(|it| it.log().unwrap().producers().get(id).cloned());
        let state = state.unwrap_or_default();
        let numbered = log.iter().filter(|it| it.producer.id == id && it.producer.sequence >= 0);
        let expected = numbered.map(|it| (it.producer.sequence, it.base)).rev().take(remembered);
        let known = state.batches.iter().map(|it| (it.sequence, it.base_offset)).rev();
        assert_eq!(
            Vec::from_iter(known.take(remembered)),
            Vec::from_iter(expected),
            "producer {id}"
        );
        let open = open_entries(log).find(|entry| entry.producer.id == id);
        assert_eq!(state.open_since, open.map(|entry| entry.base), "producer {id}");
    }
}

fn check_last_stable(node: &Node, committed: &History) {
    let marks = node.marks();
    let first_open = open_entries(committed).next().map_or(marks.high_watermark, |it| it.base);
    assert!(marks.last_stable <= first_open.max(marks.start), "an open transaction is stable");
    if marks.durable >= marks.high_watermark {
        assert_eq!(
            marks.last_stable,
            first_open.max(marks.start),
            "the last stable offset is stuck"
        );
    }
}

/// Checks that a committed read sees exactly the transactions that have committed.
fn check_committed_read(node: &Node, committed: &History) {
    let snapshot = node.replica.snapshot_for(Isolation::Committed).unwrap();
    let aborts = snapshot.view.aborts(snapshot.view.start..snapshot.view.end).unwrap();
    for Entry { head, .. } in read_all(&snapshot.view).unwrap() {
        if head.records() > 0 && head.batch.is_transactional() {
            let at = committed.partition_point(|it| it.end <= head.batch.base_offset);
            assert_eq!(Some(!aborts.cover(&head.batch)), outcome(committed, at), "{head:?}");
        }
    }
}
