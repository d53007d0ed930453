//! A broker for tests, on a simulated machine, with a client that may do anything.
//!
//! Nothing happens in the background. The syncs that the broker asks for are queued until a test runs
//! them. A call that has to wait for a commit gets just the sync that it waits for, so a test can rely
//! on all other writes staying unsynced.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Deref;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tidelog_config::Settings;
use tidelog_coordinator::catalog::{Alteration, NewTopic};
use tidelog_coordinator::group::Group;
use tidelog_coordinator::group::MemberMetadata;
use tidelog_coordinator::transaction::{TransactionMetadata, TransactionRef, TxnProtocol};
use tidelog_protocol::Result;
use tidelog_protocol::batch::{Batch, Producer, Record};
use tidelog_storage::disk::sim::Sim;
use tidelog_storage::folder::Storage;
use tidelog_storage::log::KeyedRecord;
use tidelog_storage::log::{Entry, LogId};
use tidelog_storage::partition::Appended;

use crate::access::{
    Access, AccessControl, Acknowledgement, AppendOptions, Assignment, Encoder, GroupSummary,
    HeartbeatReply, MemberRef, Origin, Status,
};
use crate::meters::Listener;
use crate::{
    Altered, BackgroundTask, BatchTarget, Broker, FetchBudget, Fetched, NewBookmark, OpenError,
    PartitionBookmark, PendingCommit, ReadFrom, Topic, Trimmed, TxnProducer,
};
use crate::{Located, PartitionLag, Totals};

/// The syncs that the broker has asked for.
pub type Jobs = Arc<Mutex<VecDeque<Box<dyn FnOnce() + Send>>>>;

/// It dereferences to its client's [`Access`]. Its own methods are those calls that wait.
pub struct TestBroker {
    pub services: Arc<Broker>,
    pub storage: Arc<Storage>,
    pub access: Access,
    pub tasks: Vec<BackgroundTask>,
}

impl Deref for TestBroker {
    type Target = Access;

    fn deref(&self) -> &Access {
        &self.access
    }
}

/// A call that the broker has accepted, and whose answer waits for a commit.
#[must_use]
pub struct Accepted<T> {
    pending: PendingCommit<T>,
    storage: Weak<Storage>,
}

impl<T> Accepted<T> {
    /// The answer that the client will get if the commit succeeds.
    pub fn peek(&self) -> &T {
        self.pending.peek().as_ref().expect("it was accepted")
    }

    /// Waits for the commit, without bringing it about.
    pub async fn committed(self) -> Result<T> {
        self.pending.committed().await
    }

    /// Runs the sync that the commit needs.
    pub fn sync(self) -> Result<T> {
        wait(&self.storage.upgrade().expect("the broker runs"), self.pending.committed())
    }
}

/// Polls `work` to its end. Each time that it waits, the partition that it waits for is synced.
fn wait<T>(storage: &Storage, work: impl Future<Output = T>) -> T {
    let waiters = |replica: &Arc<tidelog_storage::folder::Replica>| (replica.id, replica.waiters());
    let others =
        Vec::from_iter(storage.replicas().iter().map(waiters).filter(|(_, count)| *count > 0));
    let mut work = pin!(work);
    loop {
        if let Some(outcome) = work.as_mut().now_or_never() {
            return outcome;
        }
        let is_awaited = |it: &_| waiters(it).1 > 0 && !others.contains(&waiters(it));
        let replica = storage.replicas().into_iter().find(is_awaited);
        let replica = replica.expect("a call waits for something other than a commit");
        match replica.watermarks() {
            marks if marks.durable < marks.written => storage.settle(&replica, marks.written),
            marks => {
                assert!(marks.synced < marks.written, "a call waits for a log that is synced");
                // The call learns of a failure from the watermarks.
                let _ = replica.sync();
            }
        }
    }
}

impl TestBroker {
    pub fn open(sim: &Sim, mut settings: Settings, jobs: &Jobs) -> Result<TestBroker, OpenError> {
        settings.audit.file = None;
        let queue = jobs.clone();
        let spawn = Box::new(move |job| queue.lock().push_back(job));
        let mut opening = pin!(Broker::open(sim.env(), settings, spawn));
        let services = loop {
            if let Some(opened) = opening.as_mut().now_or_never() {
                break Arc::new(opened?);
            }
            let job = jobs.lock().pop_front();
            job.expect("a start waits for something other than a sync")();
        };
        let origin = Origin { listener: Listener::Grpc, address: ([127, 0, 0, 1], 0).into() };
        let control = AccessControl::new(services.clone()).expect("it opens no audit log");
        let (storage, tasks) = (services.partitions.storage.clone(), services.background_tasks());
        Ok(TestBroker { services, storage, access: control.stranger(origin), tasks })
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        wait(&self.storage, work)
    }

    /// Waits for a refusal, as a client would have to, and leaves any other answer pending.
    pub fn accept<T>(&self, pending: PendingCommit<T>) -> Result<Accepted<T>> {
        let is_refused = pending.peek().is_err();
        let accepted = Accepted { pending, storage: Arc::downgrade(&self.storage) };
        if is_refused { accepted.sync().map(|_| unreachable!()) } else { Ok(accepted) }
    }

    pub fn run_task(&self, name: &str) -> Result<()> {
        self.wait(self.tasks.iter().find(|task| task.name == name).expect("it exists").run_once())
    }

    pub fn close(&self) -> Result<()> {
        self.wait(self.services.close())
    }

    pub fn status(&self) -> Status {
        self.wait(self.access.status(|_, _| {})).expect("the broker needs no login")
    }

    pub fn create_topic(&self, new: NewTopic) -> Result<Arc<Topic>> {
        Ok(self.wait(self.access.create_topic(new, false))?.0)
    }

    pub fn alter_topic(&self, name: &str, change: &Alteration, dry_run: bool) -> Result<Altered> {
        self.wait(self.access.alter_topic(name, change, dry_run))
    }

    pub fn delete_topic(&self, name: &str) -> Result<()> {
        self.wait(self.access.delete_topic(name))
    }

    pub fn trim(
        &self,
        topic: &Topic,
        partitions: &[u32],
        before: ReadFrom,
        dry_run: bool,
    ) -> Result<Vec<Trimmed>> {
        self.wait(self.access.trim(topic, partitions, before, dry_run))
    }

    pub fn compact(&self, topic: &Topic) -> Result<[Totals; 2]> {
        self.wait(self.access.compact(topic))
    }

    pub fn locate(
        &self,
        topic: &Topic,
        partitions: &[u32],
        from: ReadFrom,
    ) -> Result<Vec<Located>> {
        self.wait(self.access.locate(topic, partitions, from))
    }

    pub fn latest(&self, topic: &Topic, key: &[u8]) -> Result<Option<(u32, KeyedRecord)>> {
        self.wait(self.services.partitions.latest(topic, key))
    }

    pub fn partition_lags(&self, group: &Group) -> Vec<PartitionLag> {
        self.wait(self.access.partition_lags(group))
    }
    pub fn new_producer_id(&self) -> Result<i64> {
        self.wait(self.access.new_producer_id())
    }

    /// Appends a batch that has a producer of its own, or else makes it part of the transaction.
    pub fn append(
        &self,
        topic: &Topic,
        partition: u32,
        batch: Batch,
        transaction: Option<&TxnProducer>,
        acknowledgement: Acknowledgement,
    ) -> Result<Accepted<Appended>> {
        let has_producer = batch.header.producer.id != Producer::NONE.id;
        let encoder = if has_producer { Encoder::NativeClient } else { Encoder::Listener };
        let options = AppendOptions { encoder, acknowledgement, likely_partitions: &[] };
        let batches = vec![(BatchTarget::partition(partition), batch)];
        let written = self.wait(self.access.write(topic, transaction)?.append(batches, options));
        self.accept(written.map_err(|rejection| rejection.error)?.0.remove(0).1)
    }

    pub fn fetch(
        &self,
        topic: &Topic,
        partition: u32,
        from: ReadFrom,
        max_bytes: u64,
    ) -> Result<Fetched> {
        self.read(topic)?.fetch(partition, from, FetchBudget::from(max_bytes))
    }

    pub fn fetch_from_memory(
        &self,
        topic: &Topic,
        partition: u32,
        from: ReadFrom,
        budget: FetchBudget,
    ) -> Option<Fetched> {
        self.read(topic).ok()?.fetch_from_memory(partition, from, budget)
    }

    pub fn find_record<T>(
        &self,
        entry: &Entry,
        visit: impl FnMut(&Bytes, Record) -> Option<T>,
    ) -> Result<Option<T>> {
        self.services.partitions.find_record(entry, visit)
    }

    pub fn commit(
        &self,
        group: &str,
        member: Option<&str>,
        new: Vec<NewBookmark>,
        transaction: Option<&TxnProducer>,
    ) -> Result<Accepted<()>> {
        self.accept(self.wait(self.commit_to(group, transaction)?.commit(member, new))?)
    }

    pub fn bookmarks(&self, group: &str) -> Result<Accepted<Vec<PartitionBookmark>>> {
        self.accept(self.group(group)?.bookmarks())
    }

    pub fn unstable_bookmarks(&self, group: &str) -> Result<BTreeSet<LogId>> {
        self.wait(self.group(group)?.unstable_bookmarks().committed())
    }

    pub fn delete_bookmarks(&self, group: &str, topics: &[Arc<Topic>]) -> Result<Accepted<usize>> {
        self.accept(self.services.groups.delete_bookmarks(group, topics))
    }

    pub fn list_groups(&self) -> Result<Vec<GroupSummary>> {
        self.wait(self.access.list_groups())
    }

    pub fn join(
        &self,
        group: &str,
        id: &str,
        metadata: MemberMetadata,
    ) -> Result<Accepted<Assignment>> {
        self.accept(self.member_of(group)?.join(id, metadata))
    }

    pub fn heartbeat(&self, group: &str, member: &MemberRef) -> Result<Accepted<HeartbeatReply>> {
        self.accept(self.member_of(group)?.heartbeat(member, &BTreeSet::new()))
    }

    pub fn leave(&self, group: &str, id: &str, keep_place: bool) -> Result<Accepted<()>> {
        self.accept(self.member_of(group)?.leave(id, keep_place))
    }

    pub fn acquire_id(
        &self,
        id: &str,
        timeout: Duration,
        own: Option<&TransactionRef>,
    ) -> Result<TransactionMetadata> {
        self.wait(self.access.acquire_id(id, timeout, own))
    }

    pub fn admit(&self, writer: &TxnProducer, logs: impl IntoIterator<Item = LogId>) -> Result<()> {
        self.wait(self.access.admit(writer, logs.into_iter().collect()))
    }

    pub fn end_transaction(
        &self,
        txn_ref: &TransactionRef,
        commits: bool,
        protocol: TxnProtocol,
    ) -> Result<TransactionMetadata> {
        self.wait(self.transaction(txn_ref)?.end(commits, protocol))
    }

    pub fn list_transactions(&self) -> Result<Vec<(String, TransactionMetadata)>> {
        self.wait(self.access.list_transactions())
    }
}
