use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::usage::ALLOWANCE;
use super::*;

const TOTAL: u64 = 1 << 20;
/// The most that a connection can get from the express lane.
const LIGHT: u64 = TOTAL / 128;
const PATIENCE: Duration = Duration::from_secs(1);

fn pool() -> Arc<Pool> {
    Pool::new("memory.test", TOTAL, TOTAL, Arc::default())
}

fn connect(pool: &Arc<Pool>, is_established: bool) -> (PoolHandle, Arc<PeerStatus>) {
    let status = PeerStatus::new(([127, 0, 0, 1], 1).into(), false);
    if is_established {
        status.note_whole_request();
    }
    (PoolHandle::new(pool, &status), status)
}

/// Takes `bytes` of the pool, if that needs no wait.
fn take(memory: &PoolHandle, bytes: u64) -> Option<MemoryPermit> {
    memory.acquire(ALLOWANCE + bytes).now_or_never()
}

/// Two holders of half each.
fn fill(pool: &Arc<Pool>) -> [(MemoryPermit, PoolHandle, Arc<PeerStatus>); 2] {
    [(); 2]
        .map(|()| connect(pool, true))
        .map(|(it, peer)| (take(&it, TOTAL / 2).unwrap(), it, peer))
}

#[test]
fn a_full_pool_still_serves_small_requests_and_then_the_rest_in_turn() {
    let pool = pool();
    let [first, second] = fill(&pool);
    let [small, early, late] = [(); 3].map(|()| connect(&pool, true).0);
    let mut early = pin!(early.acquire(ALLOWANCE + TOTAL / 2));
    let mut late = pin!(late.acquire(ALLOWANCE + LIGHT + 1));
    assert!(early.as_mut().now_or_never().is_none() && late.as_mut().now_or_never().is_none());
    assert!(take(&small, 0).is_some());

    drop(first);
    assert!(late.as_mut().now_or_never().is_none());
    let _early = early.now_or_never().unwrap();
    drop(second);
    assert!(late.now_or_never().is_some() && !pool.has_waiters());
}

#[test]
fn light_connections_pass_the_queue_until_the_express_lane_is_full() {
    let pool = pool();
    let ([first, _second], heavy) = (fill(&pool), connect(&pool, true).0);
    let mut heavy = pin!(heavy.acquire(ALLOWANCE + TOTAL / 2));
    assert!(heavy.as_mut().now_or_never().is_none());
    assert!(take(&connect(&pool, false).0, 1).is_none());

    let take_lightly = || take(&connect(&pool, true).0, LIGHT);
    let mut light = Vec::from_iter(std::iter::from_fn(take_lightly).take(100));
    assert_eq!(light.len(), 16);
    let late = connect(&pool, true).0;
    let mut late = pin!(late.acquire(ALLOWANCE + LIGHT));
    assert!(late.as_mut().now_or_never().is_none());
    light.pop();
    assert!(take_lightly().is_none() && late.now_or_never().is_some());
    // What the lane has given out keeps nothing from those who have queued.
    drop(first);
    assert!(heavy.now_or_never().is_some());
}

#[test]
fn new_peers_get_only_half() {
    let pool = pool();
    let _held = [(); 2].map(|()| take(&connect(&pool, false).0, TOTAL / 4).unwrap());
    assert!(take(&connect(&pool, false).0, 1).is_none());
    assert!(take(&connect(&pool, true).0, TOTAL / 2).is_some());
}

#[test]
fn one_at_a_time_may_have_more_than_there_is() {
    let pool = pool();
    let huge = take(&connect(&pool, true).0, 3 * TOTAL).unwrap();
    let _others = fill(&pool);
    let next = connect(&pool, true).0;
    let mut next = pin!(next.acquire(3 * TOTAL));
    assert!(next.as_mut().now_or_never().is_none());
    drop(huge);
    assert!(next.now_or_never().is_some());
}

#[test]
fn a_holder_that_must_finish_does_not_wait_for_itself() {
    let pool = pool();
    let [(_permit, holder, _), _other] = fill(&pool);
    let (_more, context) =
        (holder.charge(1000), std::task::Context::from_waker(std::task::Waker::noop()));
    assert!(holder.poll_granted(&context, || false).is_pending());
    assert!(holder.poll_granted(&context, || true).is_ready());
}

#[test]
fn nothing_stays_granted_whatever_the_order() {
    for seed in 0..200 {
        let (pool, mut random) = (pool(), fastrand::Rng::with_seed(seed));
        let accounts = [true, true, false].map(|is_established| connect(&pool, is_established).0);
        let (mut permits, context) =
            (Vec::<MemoryPermit>::new(), std::task::Context::from_waker(std::task::Waker::noop()));
        for _ in 0..100 {
            let (memory, bytes) =
                (&accounts[random.usize(..3)], random.u64(..TOTAL) >> random.u8(..8));
            match (random.u8(..5), random.usize(..permits.len().max(1))) {
                (0, _) => permits.push(memory.charge(bytes)),
                (1, _) => _ = memory.poll_granted(&context, || random.bool()),
                (_, _) if permits.is_empty() => {}
                (2, at) => _ = permits[at].try_grow(bytes),
                (3, at) => permits[at].resize(bytes),
                (_, at) => drop(permits.swap_remove(at)),
            }
            assert!(pool.used.load(SeqCst) <= TOTAL, "seed {seed}");
        }
        drop(permits);
        let state = pool.state.read();
        assert_eq!(
            (pool.used.load(SeqCst), state.reserve.is_some(), state.holders().count()),
            (0, false, 0),
            "seed {seed}"
        );
        assert!(!pool.has_waiters() && pool.express_used.load(SeqCst) == 0, "seed {seed}");
    }
}

#[test]
fn only_a_holder_that_is_stuck_while_another_waits_is_closed() {
    let pool = pool();
    let holders = [(); 4].map(|()| connect(&pool, true));
    let _permits = [(0, 3), (1, 3), (2, 1), (3, 1)]
        .map(|(at, eighths)| take(&holders[at].0, eighths * TOTAL / 8).unwrap());
    let [_stuck, (trickling, _), (moving, _), (busy, _)] = &holders;
    let _busy = busy.busy();
    let mut now = Instant::now();
    let mut run = || {
        for _ in 0..6 {
            trickling.note_progress(10);
            moving.note_progress(TOTAL / 8);
            now += PATIENCE / 2;
            pool.close_stuck(PATIENCE, now);
        }
        holders.each_ref().map(|(_, peer)| peer.closed.is_cancelled())
    };
    assert_eq!(run(), [false; 4]);

    let waiter = connect(&pool, true).0;
    let mut waiting = pin!(waiter.acquire(ALLOWANCE + TOTAL / 2));
    assert!(waiting.as_mut().now_or_never().is_none());
    assert_eq!(run(), [true, true, false, false]);
}

/// Lets enough time pass for any holder but `moving` to be found stuck.
fn enforce_limits(pool: &Pool, moving: &[&PoolHandle]) {
    let start = Instant::now();
    for step in 0..6 {
        moving.iter().for_each(|memory| memory.note_progress(TOTAL));
        pool.close_stuck(PATIENCE, start + step * PATIENCE / 2);
    }
}

fn grant_to_finish(memory: &PoolHandle) -> bool {
    memory
        .poll_granted(&std::task::Context::from_waker(std::task::Waker::noop()), || true)
        .is_ready()
}

#[test]
fn an_idle_holder_of_little_is_not_closed_for_the_sake_of_others() {
    let pool = pool();
    let [(idle, peer), (moving, _), (waiter, _)] = [(); 3].map(|()| connect(&pool, true));
    let _permits = [take(&idle, TOTAL / 8).unwrap(), take(&moving, TOTAL / 2).unwrap()];
    let mut waiting = pin!(waiter.acquire(ALLOWANCE + TOTAL / 2));
    assert!(waiting.as_mut().now_or_never().is_none());
    enforce_limits(&pool, &[&moving]);
    assert!(!peer.closed.is_cancelled());
}

#[test]
fn a_new_peer_does_not_wait_for_an_idle_holder_that_is_spared() {
    let pool = pool();
    let _idle = take(&connect(&pool, true).0, TOTAL / 4).unwrap();
    assert!(take(&connect(&pool, false).0, TOTAL / 2).is_some());
}

#[test]
fn holders_that_must_finish_take_turns_and_neither_is_closed() {
    let pool = pool();
    let [(_first, owner, _), (_second, next, peer)] = fill(&pool);
    let (mut reserved, _wanted) = (owner.charge(1000), next.charge(1000));
    assert!(grant_to_finish(&owner) && !grant_to_finish(&next));
    reserved.resize(2000);
    assert!(grant_to_finish(&owner));
    enforce_limits(&pool, &[&owner]);
    assert!(!peer.closed.is_cancelled());
    drop(reserved);
    assert!(grant_to_finish(&next));
}

#[test]
fn a_small_grant_that_lasts_does_not_keep_the_reserve() {
    let pool = pool();
    let (others, idle) = (fill(&pool), connect(&pool, true).0);
    let _debt = idle.charge(ALLOWANCE + 1000);
    assert!(grant_to_finish(&idle));
    drop(others);
    assert!(take(&connect(&pool, true).0, 3 * TOTAL).is_some());
}

#[test]
fn memory_that_is_in_use_without_a_grant_holds_others_back_and_counts_as_stuck() {
    let pool = pool();
    let ([first, (_second, moving, _)], (debtor, peer)) = (fill(&pool), connect(&pool, true));
    let _reply = debtor.charge(ALLOWANCE + TOTAL / 2);
    debtor.queue_for_grant();
    drop(first);
    let waiter = connect(&pool, true).0;
    let mut waiting = pin!(waiter.acquire(ALLOWANCE + LIGHT + 1));
    assert!(waiting.as_mut().now_or_never().is_none());
    enforce_limits(&pool, &[&moving]);
    assert!(peer.closed.is_cancelled());
}

#[test]
fn an_uncontended_pool_serves_threads_at_once_and_loses_count_of_nothing() {
    let pool = pool();
    let accounts = [(); 2].map(|()| connect(&pool, true).0);
    accounts.iter().for_each(|it| drop(take(it, 1)));
    // Whoever wanted the lock to itself would now wait for ever.
    let state = pool.state.read();
    std::thread::scope(|scope| {
        for memory in accounts.iter().chain(&accounts) {
            scope
                .spawn(|| (0..20_000).for_each(|_| assert!(memory.charge(0).try_grow(TOTAL / 16))));
        }
    });
    assert_eq!((pool.used.load(SeqCst), state.holders().count()), (0, 0));
}

#[test]
fn one_who_has_yet_to_log_in_gets_only_its_allowance() {
    let memory = PoolHandle::new(&pool(), &PeerStatus::new(([127, 0, 0, 1], 1).into(), true));
    assert!(take(&memory, 0).is_some() && take(&memory, 1).is_none());
}

#[test]
fn nobody_waits_for_the_reserve_while_holding_it_unused() {
    let pool = Pool::new("", 1 << 19, 0, Default::default());
    let [first, second] = [(); 2].map(|()| {
        let peer = PeerStatus::new(([127, 0, 0, 1], 1).into(), false);
        peer.note_whole_request();
        PoolHandle::new(&pool, &peer)
    });
    let held = first.acquire(400 << 10).now_or_never().unwrap();
    let mut next = Box::pin(second.acquire(400 << 10));
    assert!((&mut next).now_or_never().is_none());
    // Another thread releases memory after the charge, and before the connection is queued.
    let _requested = first.charge_as_requested(800 << 10);
    drop(held);
    let context = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(first.poll_granted(&context, || false).is_pending());
    drop(next.now_or_never().expect("its turn has come"));
    assert!(first.poll_granted(&context, || false).is_ready());
}

#[test]
fn a_reader_waits_only_for_the_least_that_it_can_do_with() {
    let pool = pool();
    let _held = fill(&pool);
    let mut budget = ReplyBudget::new(&connect(&pool, true).0);
    assert!(!budget.spend(200_000) && !budget.spend(100_000));
    assert_eq!(budget.shortfall(), 100_000);
    assert!(budget.spend(1000));
    assert_eq!(budget.shortfall(), 0);
}

#[test]
fn a_buffer_is_charged_by_its_capacity_until_its_last_part_is_dropped() {
    let (memory, mut buffer) = (PoolHandle::unlimited(), Vec::with_capacity(100_000));
    buffer.extend(b"short");
    let part = memory.charge(0).attach_to_buffer(buffer).slice(..1);
    assert_eq!(memory.charged(), 100_000);
    drop(part);
    assert_eq!(memory.charged(), 0);
}
