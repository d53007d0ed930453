//! Committing bookmarks and reading them back. Each group has one client, and one bookmark.

use std::rc::Rc;

use tidelog_protocol::{ErrorKind, Offset, Result};
use tidelog_storage::log::LogId;

use super::clients::is_passing;
use super::model::{SentBookmark, TxnId};
use super::readers::topic_of;
use super::world::{World, note};
use crate::access::Access;
use crate::{NewBookmark, PendingCommit, TxnProducer};

/// One commit of a group. The bookmark's metadata holds the commit's number.
#[derive(Clone, Copy)]
pub struct Commit {
    pub group: &'static str,
    pub number: usize,
    log: LogId,
}

impl Commit {
    pub async fn store(
        self,
        access: &Access,
        txn: Option<&TxnProducer>,
    ) -> Result<PendingCommit<()>> {
        let (topic, partition, metadata) =
            (topic_of(access, self.log)?, self.log.partition, self.number.to_string());
        let bookmark =
            NewBookmark { topic, partition, offset: Offset(0), epoch: 1, metadata, lease: 0 };
        access.commit_to(self.group, txn)?.commit(None, vec![bookmark]).await
    }
}

impl World {
    /// The next commit of `group`, on a partition whose topic is never deleted.
    pub fn new_commit(&self, group: &'static str, log: LogId, txn: Option<TxnId>) -> Commit {
        let mut model = self.model.borrow_mut();
        let commits = model.bookmarks.entry(group.to_owned()).or_default();
        commits.push(SentBookmark { txn, attempts: 0, is_acknowledged: false });
        Commit { group, number: commits.len() - 1, log }
    }

    pub async fn commit_bookmark(
        self: &Rc<Self>,
        machine: usize,
        commit: Commit,
        txn: Option<&TxnProducer>,
    ) -> Result<()> {
        let (txn, Commit { group, number, .. }) = (txn.cloned(), commit);
        let update = |change: &dyn Fn(&mut SentBookmark)| {
            change(
                &mut self.model.borrow_mut().bookmarks.get_mut(group).expect("it has commits")
                    [number],
            );
        };
        update(&|it| it.attempts += 1);
        let store = move |access: Access| async move {
            commit.store(&access, txn.as_ref()).await?.committed().await
        };
        let outcome = self.call(machine, store).await;
        note!(self, "  bookmark {number} of {group} on m{machine}: {outcome:?}");
        match &outcome {
            Ok(()) => update(&|it| it.is_acknowledged = true),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {}
            Err(_) => update(&|it| it.attempts -= 1),
        }
        outcome
    }

    /// The number of the commit that the group has stored, once no transaction may yet change that.
    pub async fn stored_bookmark(
        self: &Rc<Self>,
        machine: usize,
        group: &str,
    ) -> Result<Option<usize>> {
        let group = group.to_owned();
        self.call(machine, |access| async move {
            if !access.group(&group)?.unstable_bookmarks().committed().await?.is_empty() {
                return Err(
                    ErrorKind::TransactionPending.because("a transaction has a bookmark pending")
                );
            }
            let stored = access.group(&group)?.bookmarks().committed().await?;
            Ok(stored
                .first()
                .map(|it| it.bookmark.metadata.parse::<usize>().expect("it is a number")))
        })
        .await
    }

    pub async fn commit_bookmarks(self: Rc<Self>, log: LogId) {
        while self.next_log().await.is_some() {
            let commit = self.new_commit("plain", log, None);
            if let Err(error) =
                self.commit_bookmark(self.supposed_leader(LogId::BOOKMARKS), commit, None).await
            {
                assert!(is_passing(&error), "a bookmark is refused: {error}");
            }
            // A coordinator that has been replaced, and does not know it yet, shows what it had.
            let (machine, before) =
                (self.supposed_leader(LogId::BOOKMARKS), self.partition(LogId::BOOKMARKS));
            let is_latest = before
                .is_some_and(|it| it.epoch == self.watermarks(machine, LogId::BOOKMARKS).epoch);
            if let Ok(found) = self.stored_bookmark(machine, commit.group).await {
                self.model.borrow_mut().check_bookmark(commit.group, found, is_latest);
            }
        }
    }
}
