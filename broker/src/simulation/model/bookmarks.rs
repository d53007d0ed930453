//! Every bookmark that may have been stored. A read must return the latest that counts.

use std::collections::{BTreeMap, BTreeSet};

use super::{Transactions, TxnId};
use tidelog_coordinator::group::Bookmark;
use tidelog_storage::log::LogId;

#[derive(Default)]
pub struct Bookmarks {
    /// By group and partition, in the order in which the broker got them.
    all: BTreeMap<(&'static str, LogId), Vec<Mark>>,
    /// The serials of those that a crash may no longer take.
    durable: BTreeSet<u64>,
    /// The serials of those without which their transactions may not commit.
    required: BTreeSet<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// It is also the bookmark's metadata.
    pub serial: u64,
    /// An offset and its epoch, or `None` for a deletion.
    pub place: Option<(u64, u64)>,
    pub txn: Option<TxnId>,
}

impl Bookmarks {
    pub fn push(&mut self, group: &'static str, log: LogId, mark: Mark) {
        self.all.entry((group, log)).or_default().push(mark);
    }

    /// Someone has been told that the marks with this serial are durable.
    pub fn promise(&mut self, serial: u64) {
        self.durable.insert(serial);
    }

    pub fn require(&mut self, serials: &[u64]) {
        self.required.extend(serials);
    }

    /// Checks a durable read, and returns the mark that it `found`. Unless the bookmark `is_stable`,
    /// some transaction's outcome has not reached it yet.
    pub fn read(
        &mut self,
        (group, log): (&'static str, LogId),
        found: Option<&Bookmark>,
        is_stable: bool,
        transactions: &mut Transactions,
    ) -> Option<Mark> {
        let marks = self.all.get(&(group, log)).map_or(&[][..], Vec::as_slice);
        let serial = found.map(|it| it.metadata.parse::<u64>().expect("9: a bookmark is damaged"));
        for mark in marks.iter().rev() {
            if serial.map_or(mark.place.is_none(), |serial| serial == mark.serial) {
                mark.txn.inspect(|txn| transactions.learn(*txn, true, "its bookmark"));
                self.durable.extend(serial);
                return Some(*mark);
            }
            match mark.txn {
                Some(_) if !is_stable => {}
                Some(txn) if self.durable.contains(&mark.serial) => {
                    transactions.learn(txn, false, "a bookmark's absence");
                }
                Some(txn) if self.required.contains(&mark.serial) => {
                    transactions.lose(txn, mark.serial, log)
                }
                _ if !self.durable.contains(&mark.serial) => {}
                _ => panic!("1: {group:?} has bookmark {serial:?} in {log}, not {mark:?}"),
            }
        }
        assert!(
            serial.is_none(),
            "4: {group:?} has bookmark {serial:?} in {log}, which was refused"
        );
        None
    }
}
