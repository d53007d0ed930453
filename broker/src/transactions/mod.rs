//! The `Transactions` service: it runs the transaction coordinator, and carries out its decisions.
//!
//! | Before                     | This is committed                                  |
//! |----------------------------|----------------------------------------------------|
//! | A write                    | The record that its log is part of the transaction |
//! | The decision to commit     | Every write                                        |
//! | The reply, and any marker  | The decision                                       |
//! | The next transaction opens | Every marker                                       |
//!
//! The coordinator shares no lock with the logs that take part in a transaction. It reaches them only
//! by the requests in [`participant`], which are safe to repeat and to deliver late. Its stored phase
//! says what is left to do, so a background task can resume any transaction that was cut short.

mod ending;
mod fencing;
mod orphans;
pub mod participant;
pub mod routing;
mod status;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidelog_coordinator::transaction::{Context, Deadlines, TransactionRef, Transactions as State};
use tidelog_protocol::{Error, ErrorKind, Result, Retry};
use tidelog_storage::log::LogId;
use tokio::sync::OnceCell;
use uuid::Uuid;

pub use fencing::request_fencing;
pub use routing::ToParticipant;
pub use status::{ListActive, TransactionStatus};

use crate::background::BackgroundTask;
use crate::cluster::{Call, Watch};
use crate::commit::PendingCommit;
use crate::groups::Groups;
use crate::partitions::Partitions;
use crate::running_clock::RunningClock;
use crate::state_log::StateLog;
use crate::topics::{ProducerIds, Topics};
use participant::Participants;
use routing::{Request, all_answered};

pub struct Transactions {
    log: StateLog<State>,
    partitions: Arc<Partitions>,
    groups: Arc<Groups>,
    producer_ids: Arc<ProducerIds>,
    pub(crate) participants: Participants,
    timeouts: Mutex<Timeouts>,
    /// Set once the data folder is known to hold no [request for fencing](request_fencing).
    is_fencing_done: OnceCell<()>,
    /// The backup for which the coordinator takes no step, for a moment.
    pub(crate) paused_for: Watch<Option<Uuid>>,
}

/// A producer that writes records or bookmarks in a transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TxnProducer {
    pub txn_ref: TransactionRef,
    /// Whether a write adds its log to the transaction. Kafka's clients from before KIP-890 add the
    /// log with a request of its own.
    pub adds_partition: bool,
}

/// The clock by which open transactions time out, and their deadlines on it.
#[derive(Default)]
struct Timeouts {
    clock: RunningClock,
    deadlines: Deadlines,
}

/// Asks the coordinator to make these logs part of a transaction, and to have them admit its producer.
#[derive(Clone, Serialize, Deserialize)]
pub struct AdmitProducer {
    producer: TxnProducer,
    logs: Vec<LogId>,
}

impl Call for AdmitProducer {
    const NAME: &str = "admit-producer";
    type Reply = ();
}
impl Transactions {
    /// Opens the coordinator's log, and finishes the transactions that the last run left half ended.
    pub async fn open(
        partitions: &Arc<Partitions>,
        groups: &Arc<Groups>,
        topics: &Topics,
    ) -> Arc<Transactions> {
        let transactions = Transactions {
            log: StateLog::open(&partitions.storage, partitions.first_role(), LogId::TRANSACTIONS),
            partitions: partitions.clone(),
            groups: groups.clone(),
            producer_ids: topics.producer_ids.clone(),
            participants: Participants { partitions: partitions.clone(), groups: groups.clone() },
            timeouts: Mutex::default(),
            is_fencing_done: OnceCell::new(),
            paused_for: Watch::default(),
        };
        // A log that is out of service must not stop the start. The background tasks report it.
        let _ = transactions.end_overdue().await;
        let _ = transactions.abort_orphans().await;
        Arc::new(transactions)
    }

    pub fn background_tasks(self: &Arc<Self>) -> Vec<BackgroundTask> {
        let end = |this: Arc<Self>| async move { this.end_overdue().await };
        let forget = |this: Arc<Self>| async move {
            this.participants.forget_old_fences();
            this.abort_orphans().await.and(this.forget_unused_ids().await)
        };
        vec![
            BackgroundTask::new("ending transactions", Duration::from_millis(250), self, end),
            BackgroundTask::new("transactional id expiry", Duration::from_secs(10), self, forget),
        ]
    }

    pub fn outage(&self) -> Option<Error> {
        self.log.outage()
    }

    /// Whether this node runs the coordinator now, and can commit what it decides.
    fn is_active(&self) -> bool {
        self.log.is_active()
    }
    /// The coordinator's epoch, which is the leader epoch of its log.
    pub fn epoch(&self) -> u64 {
        self.log.epoch()
    }

    /// Lets the coordinator take one step, and stores what it decides.
    pub async fn step<T: Send>(
        &self,
        step: impl Fn(&State, &mut Context) -> Result<T> + Sync,
    ) -> PendingCommit<T> {
        if let Err(error) = self.fence_if_requested().await {
            return PendingCommit::ready(Err(error));
        }
        if self.paused_for.get().is_some() {
            Box::pin(self.paused_for.wait_for(Option::is_none)).await;
        }
        let epoch = self.epoch();
        let decision = self.step_without_fencing(step).await;
        // A refusal writes nothing, so even a coordinator that has been replaced could give one. To that
        // coordinator, a producer which has gone on with its successor looks fenced, or out of step.
        let is_final = |error: &Error| error.retry() == Retry::Never;
        if let Some(cluster) = &self.partitions.cluster
            && decision.peek().as_ref().is_err_and(is_final)
            && let Err(error) = Box::pin(cluster.confirm_epoch(LogId::TRANSACTIONS, epoch)).await
        {
            return PendingCommit::ready(Err(error));
        }
        decision
    }

    /// A step cannot wait for a new block of producer ids. So a step that runs out of them fails, and
    /// is taken again once there are more.
    async fn step_without_fencing<T: Send>(
        &self,
        step: impl Fn(&State, &mut Context) -> Result<T> + Sync,
    ) -> PendingCommit<T> {
        loop {
            let mut has_run_out = Cell::new(false);
            let decision = self.log.update(|state, changes| {
                let new_producer_id = &|| {
                    let id = self.producer_ids.try_next();
                    has_run_out.set(id.is_none());
                    id.ok_or_else(|| ErrorKind::Unavailable.because("no producer id is left"))
                };
                let (now, settings) = (self.partitions.now(), &*self.partitions.settings);
                let coordinator_epoch = self.epoch();
                let mut context =
                    Context { now, settings, coordinator_epoch, new_producer_id, changes };
                step(state, &mut context)
            });
            if !*has_run_out.get_mut() {
                return decision;
            }
            if let Err(error) = self.producer_ids.refill().await {
                return PendingCommit::ready(Err(error));
            }
        }
    }

    /// Lets these logs take the producer's records or bookmarks. It costs one commit for all the logs
    /// that are new to the transaction, and nothing for a partition that has admitted it already.
    pub async fn admit(&self, producer: &TxnProducer, mut logs: BTreeSet<LogId>) -> Result<()> {
        let TransactionRef { producer_id, epoch, .. } = producer.txn_ref;
        logs.retain(|log| self.participants.needs_admission(*log, producer_id, epoch));
        if logs.is_empty() {
            return Ok(());
        }
        let call = AdmitProducer { producer: producer.clone(), logs: Vec::from_iter(logs) };
        match &self.partitions.cluster {
            Some(cluster) => {
                Box::pin(
                    cluster.on_leader(LogId::TRANSACTIONS, &call, || self.admit_here(call.clone())),
                )
                .await
            }
            None => self.admit_here(call).await,
        }
    }

    pub async fn admit_here(&self, AdmitProducer { producer, logs }: AdmitProducer) -> Result<()> {
        let added = self.step(|state, context| {
            let open = match producer.adds_partition {
                true => state.add_partitions(&producer.txn_ref, &logs, context)?,
                false => state.check_partitions_added(&producer.txn_ref, &logs)?,
            };
            let request = |log: &LogId| (*log, self.participants.request(*log, &open, context));
            Ok(Vec::from_iter(logs.iter().map(request)))
        });
        let admit = |(log, request)| {
            self.participants.send(log, Request::Admit(request, producer.txn_ref.epoch))
        };
        all_answered(added.await.committed().await?.into_iter().map(admit).collect()).await
    }

    async fn forget_unused_ids(&self) -> Result<()> {
        if !self.is_active() {
            return Ok(());
        }
        let forgotten = self.step(|state, context| {
            state.forget_unused(self.partitions.expiry_time(), context);
            Ok(())
        });
        forgotten.await.uncommitted()
    }
}
