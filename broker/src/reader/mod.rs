//! Every listener fetches and follows partitions through a [`Reader`]. Only look-ups by key do not.
//!
//! A reader has a [`PartitionCursor`] for each partition that it follows. The listener decodes a
//! request into cursors, and supplies a [`Reply`], which says how much it wants and collects what it is
//! given. [`Reader::read`] does the rest, in *passes*:
//!
//! 1. It waits until the user is within its quota, and until the connection has taken its earlier replies.
//! 2. It gives a *turn* to each cursor that may have something to read, in order. A turn checks the
//!    user's right, fetches batches, adds them to the reply, and counts what was sent. A cursor
//!    with more to read goes to the back of the queue, so a busy partition cannot starve the others.
//! 3. Unless the reply is ready, it waits for records, a change of rights, the deadline or the
//!    broker's stop, and makes another pass.
//!
//! A pass begins on the tokio worker, where a reader who keeps up is served from each partition's tail
//! in memory. It moves to a blocking thread at the first turn that needs a file, a codec or a filter.
//!
//! A partition that fails, because it is damaged, deleted or no longer allowed, is reported to the
//! reply and no longer followed. The other partitions go on.

mod context;
mod cursors;
mod forwarding;
mod pass;
mod reply;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidelog_protocol::{Resource, Result, Right};
use tokio::time::{Instant, sleep_until, timeout_at};

pub use context::ReadContext;
pub use cursors::PartitionCursor;
pub use reply::{PartitionRead, Reply, Sent, StoredRecord};

use crate::filter::Filter;
use crate::memory::{MemoryPermit, ReplyBudget};
use cursors::Cursors;
use pass::{Pass, Thread};

/// `K` is the listener's name for a cursor.
pub struct Reader<K> {
    context: ReadContext,
    /// Applies to the records of a reply that [decodes](Reply::decodes) them.
    pub filter: Filter,
    cursors: Cursors<K>,
    rights_changed: BoxFuture<'static, ()>,
}

impl<K: Ord + Clone + Send + 'static> Reader<K> {
    pub fn new(context: ReadContext, filter: Filter) -> Reader<K> {
        let rights_changed = context.access.rights_changed().boxed();
        Reader { context, filter, cursors: Cursors::default(), rights_changed }
    }

    /// Adds a cursor at the back of the queue, or replaces the one that has this key.
    pub fn follow(&mut self, key: K, cursor: PartitionCursor) {
        self.cursors.insert(key, cursor);
    }

    pub fn unfollow(&mut self, keys: impl IntoIterator<Item = K>) {
        self.cursors.remove_all(keys);
    }

    pub fn follows(&self, key: &K) -> bool {
        self.cursors.contains(key)
    }

    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
    }

    /// Whether any cursor is due a turn.
    pub fn has_queued(&self) -> bool {
        self.cursors.queued().len() > 0
    }

    /// Whether every cursor has reached the end of its partition.
    pub fn is_at_end(&self) -> bool {
        self.cursors.queued().all(PartitionCursor::is_at_end)
    }

    /// Waits until a cursor is due a turn or the rights have changed, and fails if the user's login
    /// no longer holds. This is safe to cancel.
    pub async fn wait(&mut self) -> Result<()> {
        tokio::select! {
            biased;
            () = &mut self.rights_changed => {}
            () = self.cursors.wake_one() => return Ok(()),
        }
        let access = &self.context.access;
        self.rights_changed = access.rights_changed().boxed();
        // A cursor that has lost its right fails in its next turn, without waiting for a record.
        self.cursors.wake_if(|it| !access.may(Right::Read, Resource::Topic, it.topic.def.name()));
        access.check_login()
    }

    /// Fills `reply` until it is ready, the deadline passes or the broker stops. There is always one
    /// pass, however early the deadline. The permit pays for the reply's records.
    ///
    /// A reader must not be used again after this has been cancelled, since its cursors may be lost.
    pub async fn read<R: Reply>(&mut self, mut reply: R, deadline: Instant) -> (R, MemoryPermit) {
        let mut budget = ReplyBudget::new(&self.context.memory);
        // Kafka's clients go to the leaders themselves.
        let forwards = !R::LISTS_EVERY_PARTITION && self.context.access.settings().is_clustered();
        loop {
            let is_over_quota = match R::LISTS_EVERY_PARTITION {
                true => timeout_at(deadline, self.context.wait_for_quota()).await != Ok(true),
                false => self.context.wait_for_quota().map(|_| false).await,
            };
            budget.refill().await;
            // This queues every cursor whose partition has become readable, without waiting.
            while self.cursors.wake_one().now_or_never().is_some() {}
            if forwards {
                let plan = forwarding::plan(&self.cursors, &reply);
                Box::pin(forwarding::fetch(&self.context, &mut self.cursors, plan)).await;
            }
            let queued = self.cursors.queued().len();
            let pass = Pass::new(reply, budget, self.filter.clone(), queued, is_over_quota);
            Pass { reply, budget, .. } = self.run(pass).await;
            if forwards {
                forwarding::drop_unused(&mut self.cursors);
            }

            let (is_short, is_stopping) =
                (budget.shortfall() > 0, self.context.stop.is_cancelled());
            if is_short && budget.spent() == 0 && !is_stopping {
                // There are records and no memory for any, which the next pass waits for.
                continue;
            }
            if reply.is_ready() || is_short || is_stopping || Instant::now() >= deadline {
                break;
            }
            budget.release_unspent();
            if !self.has_queued() && !self.wait_until(deadline).await {
                break;
            }
        }
        (reply, budget.into_permit())
    }

    /// Returns false if the deadline or the broker's stop came first.
    async fn wait_until(&mut self, deadline: Instant) -> bool {
        let stop = self.context.stop.clone();
        tokio::select! {
            biased;
            // A login that no longer holds has woken every cursor, and their turns report it.
            _ = self.wait() => true,
            () = sleep_until(deadline) => false,
            () = stop.cancelled() => false,
        }
    }

    async fn run<R: Reply>(&mut self, mut pass: Pass<R>) -> Pass<R> {
        if pass.run(&self.context.access, &mut self.cursors, Thread::Worker).is_ok() {
            return pass;
        }
        let mut cursors = std::mem::take(&mut self.cursors);
        let finish = self.context.run(move |access| {
            pass.run(access, &mut cursors, Thread::Blocking).expect("this thread may block");
            (pass, cursors)
        });
        (pass, self.cursors) = finish.await;
        pass
    }
}
