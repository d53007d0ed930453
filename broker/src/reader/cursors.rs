//! A reader's cursors, each of which is either queued for a turn or caught up with its partition.
//!
//! A cursor that has caught up costs nothing until its partition wakes it, so a reader of many
//! partitions does work only for those that have records.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tidelog_protocol::Result;
use tidelog_protocol::{Offset, Position};

use crate::partitions::Fetched;
use crate::partitions::{ReadFrom, Topic};

/// Where a reader stands in one partition.
pub struct PartitionCursor {
    pub topic: Arc<Topic>,
    pub partition: u32,
    /// Where the next turn begins. After the first turn, this is an offset with its epoch.
    pub from: ReadFrom,
    /// A number of the listener's choice, by which its reply can recognise the cursor.
    pub tag: u64,
    /// Whether the cursor has yet to have a turn.
    pub is_new: bool,
    /// What the leader on another node has returned for the next turn.
    pub(super) forwarded: Option<Box<Result<Fetched>>>,
}

impl PartitionCursor {
    pub fn new(topic: Arc<Topic>, partition: u32, from: ReadFrom, tag: u64) -> PartitionCursor {
        PartitionCursor { topic, partition, from, tag, is_new: true, forwarded: None }
    }

    pub(super) fn offset(&self) -> Option<Offset> {
        if let Position::Offset(offset) = self.from.position { Some(offset) } else { None }
    }

    pub(super) fn is_at_end(&self) -> bool {
        let ReadFrom { epoch, isolation, .. } = self.from;
        self.offset().is_some_and(|it| self.topic.ends_at(self.partition, it, epoch, isolation))
    }

    fn readable(&self) -> impl Future<Output = ()> + use<> {
        let ReadFrom { epoch, isolation, .. } = self.from;
        let offset = self.offset().expect("a turn leaves a cursor at an offset");
        self.topic.readable_on_leader(self.partition, offset, epoch, isolation)
    }
}

pub struct Cursors<K> {
    all: BTreeMap<K, Followed>,
    queue: VecDeque<K>,
    /// The cursors that have caught up and have no waiter yet. Many reads end before they need one.
    caught_up: Vec<K>,
    waiters: FuturesUnordered<Abortable<BoxFuture<'static, K>>>,
}

struct Followed {
    cursor: PartitionCursor,
    is_queued: bool,
    waiter: Option<AbortHandle>,
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.waiter.iter().for_each(AbortHandle::abort);
    }
}

/// Where a cursor goes after its turn.
pub enum AfterTurn {
    BackOfQueue,
    CaughtUp,
    Removed,
}

impl<K> Default for Cursors<K> {
    fn default() -> Cursors<K> {
        let (all, queue, caught_up, waiters) = Default::default();
        Cursors { all, queue, caught_up, waiters }
    }
}

impl<K: Ord + Clone + Send + 'static> Cursors<K> {
    pub fn insert(&mut self, key: K, cursor: PartitionCursor) {
        let old = self.all.insert(key.clone(), Followed { cursor, is_queued: true, waiter: None });
        if old.is_none_or(|old| !old.is_queued) {
            self.queue.push_back(key);
        }
    }

    pub fn remove_all(&mut self, keys: impl IntoIterator<Item = K>) {
        if keys.into_iter().filter_map(|key| self.all.remove(&key)).count() > 0 {
            self.queue.retain(|key| self.all.contains_key(key));
        }
    }

    pub fn contains(&self, key: &K) -> bool {
        self.all.contains_key(key)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn queued(&self) -> impl ExactSizeIterator<Item = &PartitionCursor> {
        self.queue.iter().map(|key| &self.all[key].cursor)
    }

    /// The queued cursor at this place in the queue.
    pub fn queued_mut(&mut self, place: usize) -> Option<&mut PartitionCursor> {
        Some(&mut self.all.get_mut(self.queue.get(place)?)?.cursor)
    }
    /// The cursor whose turn it is.
    pub fn front(&mut self) -> Option<&mut PartitionCursor> {
        let followed = self.all.get_mut(self.queue.front()?);
        Some(&mut followed.expect("a queued cursor is followed").cursor)
    }

    pub fn end_turn(&mut self, after: AfterTurn) {
        let key = self.queue.pop_front().expect("the cursor in front has had a turn");
        match after {
            AfterTurn::BackOfQueue => self.queue.push_back(key),
            AfterTurn::Removed => drop(self.all.remove(&key)),
            AfterTurn::CaughtUp => {
                self.all.get_mut(&key).expect("a queued cursor is followed").is_queued = false;
                self.caught_up.push(key);
            }
        }
    }

    /// Waits until the partition of a cursor that has caught up is readable, and queues that cursor.
    /// This is safe to cancel.
    pub async fn wake_one(&mut self) {
        for key in self.caught_up.drain(..) {
            if let Some(followed) = self.all.get_mut(&key).filter(|it| !it.is_queued) {
                let (waiter, handle) = abortable(followed.cursor.readable().map(|()| key).boxed());
                followed.waiter.replace(handle).inspect(AbortHandle::abort);
                self.waiters.push(waiter);
            }
        }
        while let Some(outcome) = self.waiters.next().await {
            if let Ok(key) = outcome {
                return self.wake(key);
            }
        }
        std::future::pending().await
    }

    /// Queues the cursors that pass `test`, whether or not their partitions are readable.
    pub fn wake_if(&mut self, test: impl Fn(&PartitionCursor) -> bool) {
        let chosen = self.all.iter().filter(|(_, followed)| test(&followed.cursor));
        let keys: Vec<_> = chosen.map(|(key, _)| key.clone()).collect();
        keys.into_iter().for_each(|key| self.wake(key));
    }

    fn wake(&mut self, key: K) {
        if let Some(followed) = self.all.get_mut(&key).filter(|it| !it.is_queued) {
            followed.is_queued = true;
            followed.waiter.take().inspect(AbortHandle::abort);
            self.queue.push_back(key);
        }
    }
}
