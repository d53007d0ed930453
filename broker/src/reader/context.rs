//! Who a read is for, and what that connection may use.

use std::sync::Arc;

use bytes::Bytes;
use tidelog_protocol::Result;
use tidelog_storage::log::KeyedRecord;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::access::{Access, Direction};
use crate::memory::{MemoryPermit, PoolHandle, ReplyBudget};
use crate::partitions::Topic;

#[derive(Clone)]
pub struct ReadContext {
    pub access: Access,
    /// The connection's handle on `memory.replies`.
    pub memory: PoolHandle,
    /// Cancelled when the broker stops.
    pub stop: CancellationToken,
    /// Limits how many blocking threads this read and others like it use at once.
    pub threads: Option<Arc<Semaphore>>,
}

impl ReadContext {
    /// Waits until the user is within its fetch quota. Returns false if the broker stops first.
    pub async fn wait_for_quota(&self) -> bool {
        self.stop.run_until_cancelled(self.access.pace(Direction::Fetch)).await.is_some()
    }

    /// Runs `work` on a thread that may block. The connection does not count as stuck meanwhile.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Access) -> T + Send + 'static,
    ) -> T {
        let busy = self.memory.busy();
        let Some(threads) = self.threads.clone() else {
            return self.access.run(move |access| (work(access), busy).0).await;
        };
        // The wait is a task of its own, which the set aborts when it is dropped. Otherwise a caller
        // that stops polling, as a WebSocket does while its client does not read, would keep a thread's permit.
        let (mut task, access) = (JoinSet::new(), self.access.clone());
        task.spawn(async move {
            let permit = threads.acquire_owned().await;
            access.run(move |access| (work(access), permit, busy).0).await
        });
        task.join_all().await.remove(0)
    }

    /// Like [`ReadContext::run`], for work that may also wait for other nodes.
    pub async fn run_async<F>(&self, work: impl FnOnce(Access) -> F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (busy, work) = (self.memory.busy(), work(self.access.clone()));
        let Some(threads) = self.threads.clone() else {
            return crate::threads::run_async(async move { (work.await, busy).0 }).await;
        };
        // The wait is a task of its own, for the same reason as in `run`.
        let mut task = JoinSet::new();
        task.spawn(async move {
            let permit = threads.acquire_owned().await;
            crate::threads::run_async(async move { (work.await, permit, busy).0 }).await
        });
        task.join_all().await.remove(0)
    }
    /// Looks up a key's latest record in a compacted topic, and returns its reply with the permit that
    /// pays for it. `encode` gets the record and its partition, and returns `None` if the budget refuses
    /// the reply's size. The record is then dropped, and looked up again once there is memory.
    pub async fn look_up<T: Send + 'static>(
        &self,
        topic: Arc<Topic>,
        key: Bytes,
        encode: impl Fn(KeyedRecord, u32, &mut ReplyBudget) -> Result<Option<T>>
        + Clone
        + Send
        + 'static,
    ) -> Result<Option<(T, MemoryPermit)>> {
        self.wait_for_quota().await;
        let mut budget = ReplyBudget::new(&self.memory);
        loop {
            budget.refill().await;
            let (topic, key, encode) = (topic.clone(), key.clone(), encode.clone());
            let find = move |access: Access| async move {
                let source = access.read(&topic)?;
                let Some((partition, found)) = source.latest(&key).await? else {
                    return Ok((None, budget));
                };
                let bytes = (key.len() + found.size()) as u64;
                let reply = encode(found, partition, &mut budget)?;
                reply.iter().for_each(|_| source.note_sent(1, bytes));
                Result::<_>::Ok((reply, budget))
            };
            let reply;
            (reply, budget) = self.run_async(find).await?;
            if budget.shortfall() == 0 {
                return Ok(reply.map(|reply| (reply, budget.into_permit())));
            }
        }
    }
}
