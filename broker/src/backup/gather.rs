//! Putting a cluster's backup together from images that its leaders take at slightly different times.
//!
//! The transaction coordinator pauses, and its log is taken first. A transaction that is committed there has
//! all its writes in the later images, and no other can have a commit marker in them. The bookmarks come
//! next, so that none is ahead of what was written for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tidelog_protocol::{Missing, Result, Retry};
use tidelog_storage::folder::EPOCHS_SKIPPED_BY_RESTORE;
use tidelog_storage::log::{ImageFile, LogId};
use uuid::Uuid;

use super::lend::{BackupNotice, EndPause, LendImages, Lender, Lent, LentFile, ReadImage, Stage};
use super::{BackupFile, Files, Source, logs_of_metadata};
use crate::broker::Broker;
use crate::cluster::{Call, Cluster, NodeId};

/// For how long attempts are made, while leaders change or topics do.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const NOTICE_INTERVAL: Duration = Duration::from_secs(30);

/// What the nodes have lent to one backup. Dropping this gives it back.
pub struct Loans {
    backup: Uuid,
    cluster: Arc<Cluster>,
    own: Arc<Lender>,
    noticed_at: Mutex<Duration>,
}

struct Borrowed {
    node: NodeId,
    lent: Lent,
}

pub async fn from_leaders(broker: &Broker, cluster: &Arc<Cluster>) -> Result<Files> {
    let mut deadline = None;
    loop {
        let (backup, noticed_at) = (broker.partitions.new_uuid(), cluster.elapsed().into());
        let loans =
            Loans { backup, cluster: cluster.clone(), own: broker.lender.clone(), noticed_at };
        match gather(broker, &loans).await {
            Ok(list) => return Ok(Files { list, loans: Some(loans) }),
            Err(error) => {
                let deadline = *deadline.get_or_insert(cluster.elapsed() + PATIENCE);
                if error.retry() == Retry::Never || cluster.elapsed() >= deadline {
                    return Err(error);
                }
            }
        }
        drop(loans);
        cluster.sleep(RETRY_PAUSE).await;
    }
}

async fn gather(broker: &Broker, loans: &Loans) -> Result<Vec<BackupFile>> {
    let Loans { backup, cluster, own, .. } = loans;
    loans.notify(Stage::Beginning).await?;
    // A log without a leader fails the attempt before any transaction has had to wait.
    cluster.metadata().logs().try_for_each(|(log, _)| cluster.leader_of(log).map(drop))?;

    // The queues come before the topics, so that no cursor is past its partition's end, and no record that
    // a queue has given up on is missing from its dead letters.
    let queues = loans.borrow(cluster.leader_of(LogId::QUEUES)?, vec![LogId::QUEUES]).await?;
    let coordinator = cluster.leader_of(LogId::TRANSACTIONS)?;
    let transactions = loans.borrow(coordinator, vec![LogId::TRANSACTIONS]).await?;
    let end_pause = EndPause { backup: *backup, end: transactions.lent.ends[&LogId::TRANSACTIONS] };
    let bookmarks =
        loans.borrow(cluster.leader_of(LogId::BOOKMARKS)?, vec![LogId::BOOKMARKS]).await?;

    // Every topic that the coordinators have named so far is in this metadata, or has been deleted.
    let metadata = cluster.latest_metadata().await?;
    // A leader that has not heard of its successor would lack the latest bookmarks, or settlements.
    for (log, end) in bookmarks.lent.ends.iter().chain(&queues.lent.ends) {
        if metadata.partition(*log).map(|state| state.epoch) != Some(end.epoch) {
            return Err(Missing::Leadership.because("a coordinator has changed"));
        }
    }
    let mut by_leader = BTreeMap::<NodeId, Vec<LogId>>::new();
    for (log, _) in metadata.logs().filter(|(log, _)| !log.is_internal()) {
        by_leader.entry(cluster.leader_of(log)?).or_default().push(log);
    }
    let borrowed = join_all(Vec::from_iter(
        by_leader.into_iter().map(|(node, logs)| loans.borrow(node, logs)),
    ));
    let topics = borrowed.await.into_iter().collect::<Result<Vec<_>>>()?;
    loans.ask(coordinator, &end_pause, own.end_pause(end_pause)).await?;

    let store = &broker.partitions.storage.store;
    let (mut files, mut states, mut epoch) = (Vec::new(), BTreeMap::new(), 0);
    for Borrowed { node, lent } in [queues, transactions, bookmarks].into_iter().chain(topics) {
        epoch = lent.ends.values().map(|end| end.epoch).fold(epoch, u64::max);
        states.extend(lent.states);
        files.extend(lent.files.into_iter().map(|LentFile { place, path, version, len }| {
            BackupFile { path, version, len, source: Source::Lent(node, place) }
        }));
    }
    for image in logs_of_metadata(store, &metadata) {
        states.insert(image.id, image.state);
        files.extend(image.files.into_iter().map(BackupFile::from));
    }
    files.push(ImageFile::checkpoint(store, states, epoch + EPOCHS_SKIPPED_BY_RESTORE).into());
    Ok(files)
}

impl Loans {
    /// Makes `call` on `node`, or runs `here` if that is this one.
    async fn ask<C: Call>(
        &self,
        node: NodeId,
        call: &C,
        here: impl Future<Output = Result<C::Reply>>,
    ) -> Result<C::Reply> {
        if node == self.cluster.id { here.await } else { self.cluster.call(node, call).await }
    }

    async fn borrow(&self, node: NodeId, logs: Vec<LogId>) -> Result<Borrowed> {
        let call = LendImages { backup: self.backup, logs };
        Ok(Borrowed { node, lent: self.ask(node, &call, self.own.lend(call.clone())).await? })
    }

    /// Sends the notice at once, whether or not the answers are waited for.
    fn notify(&self, stage: Stage) -> impl Future<Output = Result<()>> + use<> {
        let notice = BackupNotice { backup: self.backup, stage };
        let others =
            Vec::from_iter(self.cluster.others_up().map(|it| self.cluster.call(it, &notice)));
        let own = self.own.take_notice(notice);
        async move { join_all(others).await.into_iter().fold(own, Result::and) }
    }

    pub async fn read(
        &self,
        node: NodeId,
        file: usize,
        position: u64,
        max_bytes: u64,
    ) -> Result<Bytes> {
        let now = self.cluster.elapsed();
        if now >= *self.noticed_at.lock() + NOTICE_INTERVAL {
            *self.noticed_at.lock() = now;
            drop(self.notify(Stage::Reading));
        }
        let call = ReadImage { backup: self.backup, file, position, max_bytes };
        self.ask(node, &call, async { self.own.read(call) }).await
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        drop(self.notify(Stage::Finished));
    }
}
