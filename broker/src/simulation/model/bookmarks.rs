//! Every bookmark that may have been stored. A read must return the latest committed one.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_coordinator::group::Bookmark;
use tidelog_storage::log::LogId;

use super::{Transactions, TxnId};

#[derive(Default)]
pub struct Bookmarks {
    /// By group and partition, in the order in which the broker got them.
    all: BTreeMap<(&'static str, LogId), Vec<BookmarkCommit>>,
    /// The serials of the commits that must survive a crash.
    durable: BTreeSet<u64>,
    /// The serials of the commits that must be stored if their transaction commits.
    required: BTreeSet<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct BookmarkCommit {
    /// A unique number, which is also stored as the bookmark's metadata.
    pub serial: u64,
    /// An offset and its epoch, or `None` for a deletion.
    pub place: Option<(u64, u64)>,
    pub txn: Option<TxnId>,
}

impl Bookmarks {
    pub fn push(&mut self, group: &'static str, log: LogId, commit: BookmarkCommit) {
        self.all.entry((group, log)).or_default().push(commit);
    }

    /// Records that a client has been told that the commits with this serial are durable.
    pub fn require_durable(&mut self, serial: u64) {
        self.durable.insert(serial);
    }

    pub fn require(&mut self, serials: &[u64]) {
        self.required.extend(serials);
    }

    /// Checks the bookmark that a read has `found`, and returns the commit that wrote it. If the
    /// bookmark is not stable, some transaction's outcome has not been applied to it yet.
    pub fn read(
        &mut self,
        (group, log): (&'static str, LogId),
        found: Option<&Bookmark>,
        is_stable: bool,
        transactions: &mut Transactions,
    ) -> Option<BookmarkCommit> {
        let commits = self.all.get(&(group, log)).map_or(&[][..], Vec::as_slice);
        let serial = found.map(|it| it.metadata.parse::<u64>().expect("9: a bookmark is damaged"));
        for commit in commits.iter().rev() {
            if serial.map_or(commit.place.is_none(), |serial| serial == commit.serial) {
                commit.txn.inspect(|txn| transactions.record_outcome(*txn, true, "its bookmark"));
                self.durable.extend(serial);
                return Some(*commit);
            }
            match commit.txn {
                Some(_) if !is_stable => {}
                Some(txn) if self.durable.contains(&commit.serial) => {
                    transactions.record_outcome(txn, false, "a bookmark's absence");
                }
                Some(txn) if self.required.contains(&commit.serial) => {
                    transactions.lose(txn, commit.serial, log)
                }
                _ if !self.durable.contains(&commit.serial) => {}
                _ => panic!("1: {group:?} has bookmark {serial:?} in {log}, not {commit:?}"),
            }
        }
        assert!(
            serial.is_none(),
            "4: {group:?} has bookmark {serial:?} in {log}, which was refused"
        );
        None
    }
}
