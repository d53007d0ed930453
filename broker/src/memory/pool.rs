//! Granting a pool's memory in order, and closing the connections that keep it from others.
//!
//! Most of the time no connection waits and the reserve is free. Grants and releases then only
//! update a counter, under a shared lock. Everything else happens under the exclusive lock.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use tidelog_config::units::format_duration;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::usage::Usage;
use crate::meters::Meters;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// The size of the express lane, as a fraction of the pool's.
const EXPRESS_DIVISOR: u64 = 8;
/// A connection may use the express lane if all that it needs is at most this fraction of the lane.
const EXPRESS_USERS: u64 = 16;

#[derive(Default)]
pub struct Pool {
    /// The name of the setting that sizes the pool.
    setting: &'static str,
    total: u64,
    /// How far the reserve's owner may add to what it has. Its first grant may be of any size.
    max_reserve: u64,
    /// All that is granted, apart from the reserve and the express lane. This never exceeds `total`.
    pub(super) used: AtomicU64,
    /// All that is granted from the express lane. It rises only under the exclusive lock.
    pub(super) express_used: AtomicU64,
    pub(super) state: RwLock<PoolState>,
    has_waiters: AtomicBool,
    first_waiter: Notify,
    pub(super) meters: Arc<Meters>,
}

#[derive(Default)]
pub(super) struct PoolState {
    pub reserve: Option<Reserve>,
    /// The connections that have ever been granted anything.
    listed: Vec<Weak<Usage>>,
    /// Indexed by [`Queue`].
    queues: [VecDeque<Arc<Usage>>; 4],
}

pub(super) struct Reserve {
    owner: Arc<Usage>,
    bytes: u64,
}

/// Who waits, and for what. A peer is new until it has sent a whole request.
#[derive(Clone, Copy)]
enum Queue {
    EstablishedForPool,
    EstablishedForReserve,
    NewForPool,
    NewForReserve,
}

use Queue::*;

impl Queue {
    const IN_SERVING_ORDER: [Queue; 4] =
        [EstablishedForPool, EstablishedForReserve, NewForPool, NewForReserve];
    const FOR_RESERVE: [Queue; 2] = [EstablishedForReserve, NewForReserve];

    fn is_for_reserve(self) -> bool {
        matches!(self, EstablishedForReserve | NewForReserve)
    }
}

/// How a connection asks for its deficit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    /// The connection can do without, so it is not queued.
    IfAvailable,
    /// The connection is queued if it has to wait.
    InTurn,
    /// The connection cannot release what it holds until it gets more, so it also queues for the reserve.
    ToFinish,
}

impl PoolState {
    fn is_reserved_by(&self, usage: &Usage) -> bool {
        self.reserve.as_ref().is_some_and(|reserve| std::ptr::eq(&*reserve.owner, usage))
    }

    fn is_uncontended(&self) -> bool {
        self.reserve.is_none() && self.queues.iter().all(VecDeque::is_empty)
    }

    fn list(&mut self, usage: &Arc<Usage>) {
        if !usage.is_listed.swap(true, Relaxed) {
            // Closed connections are swept out only when the list would have to grow.
            if self.listed.len() == self.listed.capacity() {
                self.listed.retain(|it| it.strong_count() > 0);
                self.listed.reserve(self.listed.len());
            }
            self.listed.push(Arc::downgrade(usage));
        }
    }

    pub fn holders(&self) -> impl Iterator<Item = Arc<Usage>> {
        self.listed.iter().filter_map(Weak::upgrade).filter(|usage| usage.granted() > 0)
    }
}

impl Pool {
    pub fn new(
        setting: &'static str,
        total: u64,
        max_reserve: u64,
        meters: Arc<Meters>,
    ) -> Arc<Pool> {
        Arc::new(Pool { setting, total, max_reserve, meters, ..Pool::default() })
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.has_waiters.load(Relaxed)
    }

    /// What stuck holders may keep between them.
    fn stuck_allowance(&self) -> u64 {
        self.total / 4
    }

    /// Whether the connection's deficit is so large that the pool might never have that much free for it.
    fn needs_reserve(&self, usage: &Usage) -> bool {
        let out_of_reach = if usage.peer.is_established() { 0 } else { self.stuck_allowance() };
        usage.deficit() > self.total / 2 - out_of_reach
    }

    /// Adds `bytes` to what is used, unless that would then exceed `limit`.
    fn try_use(&self, bytes: u64, limit: u64) -> bool {
        let add = |used| Some(used + bytes).filter(|used| *used <= limit);
        self.used.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    /// Grants the connection's deficit, unless that would be out of turn. Returns true if no deficit is left.
    pub(super) fn request(&self, usage: &Arc<Usage>, demand: Demand) -> bool {
        if usage.peer.needs_login() {
            return usage.deficit() == 0;
        }
        if self.grant_uncontended(usage) {
            return true;
        }
        let state = &mut *self.state.write();
        let needs_reserve = self.needs_reserve(usage);
        let [for_pool, for_reserve] = match usage.peer.is_established() {
            true => [EstablishedForPool, EstablishedForReserve],
            false => [NewForPool, NewForReserve],
        };
        let queues = [
            (!needs_reserve).then_some(for_pool),
            (needs_reserve || demand == Demand::ToFinish).then_some(for_reserve),
        ];
        // Those who queue for the reserve wait for its owner to finish, so the owner goes before them.
        let goes_first = demand == Demand::ToFinish && state.is_reserved_by(usage);
        for queue in queues.into_iter().flatten() {
            let is_next =
                state.queues[queue as usize].is_empty() || (goes_first && queue.is_for_reserve());
            if is_next && self.grant(state, usage, queue) {
                return true;
            }
        }
        if demand != Demand::IfAvailable && !self.grant_express(state, usage) {
            queues.into_iter().flatten().for_each(|queue| self.enqueue(state, usage, queue));
            // Bytes that the caller released just before it was queued have counted towards its
            // request. It must not keep that part of the reserve while it waits behind others for it.
            if needs_reserve && state.is_reserved_by(usage) {
                self.reclaim(state, usage, usage.unused());
            }
        }
        usage.deficit() == 0
    }

    fn grant_uncontended(&self, usage: &Usage) -> bool {
        let (state, _granting) = (self.state.read(), usage.grant_lock.lock());
        let deficit = usage.deficit();
        let is_granted = state.is_uncontended()
            && usage.is_listed.load(Relaxed)
            && usage.peer.is_established()
            && !self.needs_reserve(usage)
            && self.try_use(deficit, self.total);
        if is_granted {
            usage.add_grant(deficit);
        }
        is_granted
    }

    /// Grants a small deficit out of turn, if the express lane has room for it.
    fn grant_express(&self, state: &mut PoolState, usage: &Arc<Usage>) -> bool {
        let (deficit, size) = (usage.deficit(), self.total / EXPRESS_DIVISOR);
        let is_granted = usage.peer.is_established()
            && usage.granted() + deficit <= size / EXPRESS_USERS
            && self.express_used.load(SeqCst) + deficit <= size;
        if is_granted {
            self.express_used.fetch_add(deficit, SeqCst);
            usage.express.fetch_add(deficit, SeqCst);
            state.list(usage);
            usage.add_grant(deficit);
        }
        is_granted
    }

    /// Frees `bytes` that a connection has given back: its part of the express lane first, and then the pool's.
    fn free(&self, usage: &Usage, bytes: u64) {
        let express = usage.express.load(SeqCst).min(bytes);
        if express > 0 {
            usage.express.fetch_sub(express, SeqCst);
            self.express_used.fetch_sub(express, SeqCst);
        }
        self.used.fetch_sub(bytes - express, SeqCst);
    }

    fn enqueue(&self, state: &mut PoolState, usage: &Arc<Usage>, queue: Queue) {
        if !usage.is_queued[queue as usize].swap(true, Relaxed) {
            state.queues[queue as usize].push_back(usage.clone());
        }
        if !self.has_waiters.swap(true, Relaxed) {
            self.first_waiter.notify_one();
        }
    }

    /// Grants the connection's deficit from what `queue` waits for, if there is enough of that.
    fn grant(&self, state: &mut PoolState, usage: &Arc<Usage>, queue: Queue) -> bool {
        let deficit = usage.deficit();
        if deficit == 0 {
            return true;
        }
        let is_owner = state.is_reserved_by(usage);
        match (queue, &mut state.reserve) {
            (EstablishedForPool, _) if self.try_use(deficit, self.total) => {}
            (NewForPool, _) if self.try_use(deficit, self.total / 2) => {}
            (EstablishedForPool | NewForPool, _) => return false,
            (_, free @ None) => *free = Some(Reserve { owner: usage.clone(), bytes: deficit }),
            (_, Some(reserve)) if is_owner && reserve.bytes + deficit <= self.max_reserve => {
                reserve.bytes += deficit;
            }
            (_, Some(_)) => return false,
        }
        state.list(usage);
        usage.add_grant(deficit);
        true
    }

    /// Takes back the connection's surplus after it has released `freed` bytes, and serves the queues.
    pub(super) fn release(&self, usage: &Usage, freed: u64) {
        if self.release_uncontended(usage) {
            return;
        }
        let state = &mut *self.state.write();
        // A queued connection may not reuse what it has freed, or it could bypass the queue for ever.
        let is_queued = usage.is_queued.iter().any(|it| it.load(Relaxed));
        let forfeited = if is_queued { freed.min(usage.granted()) } else { 0 };
        self.reclaim(state, usage, usage.surplus().max(forfeited));
    }

    fn release_uncontended(&self, usage: &Usage) -> bool {
        let (state, _granting) = (self.state.read(), usage.grant_lock.lock());
        if state.is_uncontended() {
            let bytes = usage.surplus();
            usage.granted.fetch_sub(bytes, SeqCst);
            self.free(usage, bytes);
        }
        state.is_uncontended()
    }

    /// Takes `bytes` of its grant from a connection. They go back to the reserve before the pool.
    fn reclaim(&self, state: &mut PoolState, usage: &Usage, mut bytes: u64) {
        let granted = usage.granted.fetch_sub(bytes, SeqCst);
        assert!(bytes <= granted, "a connection gives back no more than it was granted");
        if state.is_reserved_by(usage)
            && let Some(Reserve { owner, bytes: reserved }) = state.reserve.take()
        {
            state.reserve = (reserved > bytes).then(|| Reserve { owner, bytes: reserved - bytes });
            bytes = bytes.saturating_sub(reserved);
        }
        let frees_express = usage.express.load(SeqCst) > 0;
        self.free(usage, bytes);
        if frees_express {
            self.serve_express(state);
        }
        self.serve_queues(state);
    }

    /// Serves the light connections that had to queue because the express lane was full.
    fn serve_express(&self, state: &mut PoolState) {
        let mut queue = std::mem::take(&mut state.queues[EstablishedForPool as usize]);
        queue.retain(|usage| {
            let is_served = self.grant_express(state, usage);
            if is_served {
                usage.is_queued[EstablishedForPool as usize].store(false, Relaxed);
                usage.waker.wake();
            }
            !is_served
        });
        state.queues[EstablishedForPool as usize] = queue;
    }

    fn serve_queues(&self, state: &mut PoolState) {
        // A grant from the reserve moves to the pool once it fits there. Otherwise a small one that
        // lasts, such as a long poll's, would keep the reserve from everybody else.
        state.reserve.take_if(|reserve| self.try_use(reserve.bytes, self.total / 2));
        for queue in Queue::IN_SERVING_ORDER {
            while let Some(first) = state.queues[queue as usize].front().cloned() {
                // A connection whose deficit has outgrown the pool is woken, to queue for the reserve.
                let has_outgrown = !queue.is_for_reserve() && self.needs_reserve(&first);
                if !has_outgrown && !self.grant(state, &first, queue) {
                    break;
                }
                state.queues[queue as usize].pop_front();
                first.is_queued[queue as usize].store(false, Relaxed);
                first.waker.wake();
            }
        }
        self.has_waiters.store(state.queues.iter().any(|queue| !queue.is_empty()), Relaxed);
    }

    /// While connections wait, closes holders that make no progress for `patience`. This never returns.
    pub async fn enforce_limits(&self, patience: Duration) {
        let mut warned: Option<Instant> = None;
        loop {
            while self.has_waiters() {
                let closed = self.close_stuck(patience, Instant::now());
                if let Some(first) = closed.first()
                    && warned.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL)
                {
                    warned = Some(Instant::now());
                    tracing::warn!(
                        peer = %first.peer.address,
                        connections = closed.len(),
                        "closed connections that were stuck for {} while others waited for {}",
                        format_duration(patience),
                        self.setting
                    );
                }
                sleep(patience / 4).await;
            }
            self.first_waiter.notified().await;
        }
    }

    /// Closes as few stuck holders as lets the waiting connections go on, and returns them.
    pub(super) fn close_stuck(&self, patience: Duration, now: Instant) -> Vec<Arc<Usage>> {
        let state = &mut *self.state.write();
        self.serve_queues(state);
        let is_stuck = |usage: &Arc<Usage>| now - usage.progress.stalled_since(now) >= patience;
        let mut stuck: Vec<_> = state.holders().filter(is_stuck).collect();
        if state.reserve.is_some() && !stuck.iter().any(|usage| state.is_reserved_by(usage)) {
            // The reserve's owner makes progress, so those who queue behind it are only waiting their turn.
            stuck.retain(|usage| {
                !Queue::FOR_RESERVE.iter().any(|it| usage.is_queued[*it as usize].load(Relaxed))
            });
        }
        stuck.sort_by_key(|usage| Reverse(usage.granted()));

        let is_reserve_wanted =
            Queue::FOR_RESERVE.iter().any(|it| !state.queues[*it as usize].is_empty());
        let mut wanted: u64 = state.queues.iter().flatten().map(|usage| usage.deficit()).sum();
        let mut kept: u64 = stuck.iter().map(|usage| usage.granted()).sum();
        stuck.retain(|usage| {
            let is_in_the_way = (wanted > 0 && kept > self.stuck_allowance())
                || (is_reserve_wanted && state.is_reserved_by(usage));
            (wanted, kept) = (wanted.saturating_sub(usage.granted()), kept - usage.granted());
            is_in_the_way
        });
        stuck.iter().for_each(|usage| usage.peer.closed.cancel());
        stuck
    }
}
