//! Every transaction so far. Each has one outcome, which every reply, read, marker and bookmark
//! must agree on, and that outcome needs a cause.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use tidelog_coordinator::transaction::{TransactionRef, TxnProtocol};
use tidelog_storage::log::LogId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TxnId(usize);

#[derive(Default)]
pub struct Transactions {
    all: Vec<Txn>,
    elapsed: Duration,
}

pub struct Txn {
    pub txn_ref: TransactionRef,
    pub protocol: TxnProtocol,
    timeout: Duration,
    first_used: Option<Duration>,
    commit_was_asked: bool,
    /// Whether its producer, a successor or an operator has asked for an abort.
    abort_was_asked: bool,
    /// The serials of the writes that have been lost since the commit was asked for.
    missing: BTreeMap<u64, LogId>,
    /// Whether the transaction is known to have ended, with either outcome.
    is_over: bool,
    pub commits: Option<bool>,
}

impl Index<TxnId> for Transactions {
    type Output = Txn;

    fn index(&self, id: TxnId) -> &Txn {
        &self.all[id.0]
    }
}

impl IndexMut<TxnId> for Transactions {
    fn index_mut(&mut self, id: TxnId) -> &mut Txn {
        &mut self.all[id.0]
    }
}

impl Transactions {
    pub fn set_elapsed(&mut self, elapsed: Duration) {
        self.elapsed = elapsed;
    }

    /// A producer has been told that `txn_ref` is the id's next transaction, so all others are over.
    pub fn begin(
        &mut self,
        txn_ref: TransactionRef,
        protocol: TxnProtocol,
        timeout: Duration,
    ) -> TxnId {
        for old in self.all.iter_mut().filter(|it| !it.is_over && it.txn_ref.id == txn_ref.id) {
            old.is_over = true;
            old.commits = (!old.commit_was_asked).then_some(false);
        }
        self.all.push(Txn {
            txn_ref,
            protocol,
            timeout,
            first_used: None,
            commit_was_asked: false,
            abort_was_asked: false,
            missing: BTreeMap::new(),
            is_over: false,
            commits: None,
        });
        TxnId(self.all.len() - 1)
    }

    /// A request that may open the transaction is on its way.
    pub fn note_use(&mut self, id: TxnId) {
        self.all[id.0].first_used.get_or_insert(self.elapsed);
    }

    /// Checks that the transaction may still write, since the broker has accepted a batch or a
    /// bookmark for it.
    pub fn accept(&self, id: TxnId) {
        assert!(!self[id].is_over, "7: {id:?} is over, but could still write");
    }

    /// Records that one of the transaction's batches or bookmarks has been lost.
    pub fn lose(&mut self, id: TxnId, serial: u64, log: LogId) {
        let txn = &mut self[id];
        txn.missing.extend(txn.commit_was_asked.then_some((serial, log)));
        assert!(txn.commits != Some(true), "6: {id:?} committed, and has lost a write");
    }

    /// A transaction commits without the topics that have been deleted.
    pub fn keep_only(&mut self, is_served: impl Fn(LogId) -> bool) {
        self.all.iter_mut().for_each(|txn| txn.missing.retain(|_, log| is_served(*log)));
    }

    /// A batch has been stored, perhaps from a late copy of one that was lost.
    pub fn store(&mut self, id: TxnId, serial: u64) {
        self[id].missing.remove(&serial);
    }

    pub fn ask_to_end(&mut self, id: TxnId, commits: bool) {
        let txn = &mut self[id];
        *if commits { &mut txn.commit_was_asked } else { &mut txn.abort_was_asked } = true;
    }

    /// Someone asks for whichever transaction is open under this transactional id to be aborted.
    pub fn ask_to_abort_any(&mut self, name: &str) {
        let open = self.all.iter_mut().filter(|it| !it.is_over && it.txn_ref.id == name);
        open.for_each(|txn| txn.abort_was_asked = true);
    }

    fn may_abort(&self, id: TxnId) -> bool {
        let Txn { abort_was_asked, first_used, timeout, .. } = self[id];
        abort_was_asked || first_used.is_some_and(|since| self.elapsed - since >= timeout)
    }

    /// Records the outcome that `evidence` shows, and checks that it agrees with all that is known.
    pub fn record_outcome(&mut self, id: TxnId, commits: bool, evidence: &str) {
        let (txn, outcome) = (&self[id], if commits { "committed" } else { "aborted" });
        let problem = match txn.commits {
            Some(known) if known != commits => "it had the other outcome",
            Some(_) => return,
            None if commits && !txn.commit_was_asked => "nobody asked for that",
            None if commits && !txn.missing.is_empty() => "it has lost a write",
            None if !commits && !self.may_abort(id) => "nothing caused that",
            None => {
                (self[id].commits, self[id].is_over) = (Some(commits), true);
                return;
            }
        };
        panic!("6: {evidence} shows that {id:?} {outcome}, but {problem}");
    }

    /// Checks that the broker had a reason to fence the transaction.
    pub fn fenced(&self, id: TxnId) {
        let has_cause = self[id].is_over || self[id].commit_was_asked || self.may_abort(id);
        assert!(has_cause, "6: {id:?} was fenced, but nothing caused that");
    }

    /// Whether a write is known to be committed. A write outside any transaction always is.
    pub fn counts(&self, id: Option<TxnId>) -> bool {
        id.is_none_or(|id| self[id].commits == Some(true))
    }

    pub fn may_count(&self, id: Option<TxnId>) -> bool {
        id.is_none_or(|id| self[id].commits.unwrap_or(self[id].commit_was_asked))
    }
}
