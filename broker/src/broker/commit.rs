use super::{Broker, Pipeline};
use std::sync::Arc;
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{Error, ErrorKind, Isolation, Offset, Result};
use tidelog_storage::folder::{Replica, Storage, SyncUrgency};
use tidelog_storage::log::Outcome;
use tidelog_storage::partition::{Appended, Partition, Watermarks};

pub fn hold<T>(
    storage: &Arc<Storage>,
    replica: &Arc<Replica>,
    value: T,
    end: Offset,
    epoch: u64,
) -> PendingCommit<T> {
    PendingCommit {
        value,
        gate: Some(Gate {
            storage: storage.clone(),
            replica: replica.clone(),
            end,
            epoch,
            pipeline: None,
        }),
    }
}

pub async fn wait_for<T>(replica: &Replica, look: impl Fn(&Watermarks) -> Option<T>) -> T {
    loop {
        let change = replica.next_change();
        match look(&replica.watermarks()) {
            Some(it) => return it,
            None => change.await,
        }
    }
}

pub fn readable_past(
    replica: &Arc<Replica>,
    offset: Offset,
    epoch: u64,
    isolation: Isolation,
) -> impl Future<Output = ()> + use<> {
    let replica = replica.clone();
    async move {
        wait_for(&replica, |now| (now.end(isolation) > offset || now.epoch != epoch).then_some(()))
            .await
    }
}

impl Broker {
    pub(super) fn write_batch(
        &self,
        replica: &Arc<Replica>,
        batch: &mut Batch,
        urgency: SyncUrgency,
        pipeline: Option<Arc<Pipeline>>,
    ) -> Result<PendingCommit<Appended>> {
        let mut append = |partition: &mut Partition| {
            partition.append(batch, self.now(), self.settings.limits.producers)
        };
        let appended = replica.with(|partition| match &pipeline {
            Some(pipeline) => pipeline.append(replica.id, partition, append),
            None => append(partition),
        })?;
        let hold = || {
            hold(&self.storage, replica, appended, appended.end(), appended.epoch)
                .confirming(pipeline)
        };
        if self.storage.is_behind() {
            let began = self.env().clock.elapsed();
            let _ = replica.sync();
            self.meters.disk_waits.add(self.env().clock.elapsed() - began);
            return hold().sync().map(PendingCommit::free);
        }
        self.storage.request_sync(replica, urgency);
        Ok(if urgency == SyncUrgency::Later { PendingCommit::free(appended) } else { hold() })
    }

    pub(super) fn write_marker(
        &self,
        replica: &Arc<Replica>,
        outcome: Outcome,
    ) -> Result<PendingCommit<()>> {
        let (end, marks) = replica.with(|partition| {
            Result::<_>::Ok((
                partition.end_transaction(outcome, self.now())?,
                partition.watermarks(),
            ))
        })?;
        if marks.durable < end {
            self.storage.request_sync(replica, SyncUrgency::Soon);
        }
        Ok(hold(&self.storage, replica, (), end, marks.epoch))
    }
}

/// A result that nobody may learn until the writes behind it are durable.
#[must_use]
pub struct PendingCommit<T> {
    value: T,
    gate: Option<Gate>,
}

struct Gate {
    storage: Arc<Storage>,
    replica: Arc<Replica>,
    end: Offset,
    epoch: u64,
    pipeline: Option<Arc<Pipeline>>,
}

impl Gate {
    fn confirm(&self) {
        self.pipeline.iter().for_each(|it| it.confirm(self.replica.id, self.epoch, self.end));
    }

    /// `None` while the answer is still to come.
    fn verdict(&self, now: &Watermarks) -> Option<Result<()>> {
        if now.epoch == self.epoch && now.durable >= self.end {
            return Some(Ok(()));
        }
        (now.epoch != self.epoch || !now.serving).then(|| Err(unknown_outcome()))
    }
}

fn unknown_outcome() -> Error {
    ErrorKind::OutcomeUnknown.because(
        "the log went out of service before a write was durable, so it may or may not be stored; \
         see the broker's log",
    )
}

impl<T> PendingCommit<T> {
    /// A result that waits for nothing.
    pub fn free(value: T) -> PendingCommit<T> {
        PendingCommit { value, gate: None }
    }

    /// Has `pipeline` told once the wait has ended well.
    pub(super) fn confirming(self, pipeline: Option<Arc<Pipeline>>) -> PendingCommit<T> {
        PendingCommit { gate: self.gate.map(|gate| Gate { pipeline, ..gate }), ..self }
    }

    /// The result, for deciding whether to wait for it.
    pub fn peek(&self) -> &T {
        &self.value
    }

    /// Gives up waiting, for a caller who asked for no promise.
    pub fn waive(self) -> PendingCommit<T> {
        PendingCommit::free(self.value)
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> PendingCommit<U> {
        PendingCommit { value: change(self.value), gate: self.gate }
    }

    /// Waits for a sync that has been asked for.
    pub async fn durable(self) -> Result<T> {
        if let Some(gate) = self.gate {
            wait_for(&gate.replica, |now| gate.verdict(now)).await?;
            gate.confirm();
        }
        Ok(self.value)
    }

    /// Syncs on this thread, if that is still needed.
    pub fn sync(self) -> Result<T> {
        if let Some(gate) = self.gate {
            if gate.verdict(&gate.replica.watermarks()).is_none() {
                gate.storage.settle(&gate.replica, gate.end);
            }
            gate.verdict(&gate.replica.watermarks())
                .expect("a sync succeeds or ends the service")?;
            gate.confirm();
        }
        Ok(self.value)
    }
}
