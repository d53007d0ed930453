//! The threads that may block on the local disk.
//!
//! There are two kinds of pool. Requests run in one kind, and syncs and background tasks in the other,
//! so no number of slow reads can keep a sync from starting. The pools are tokio's, each in a runtime
//! of which nothing else is used.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

/// A pool has one lock that every call passes through, so a large machine gets several for requests.
const CORES_PER_REQUEST_POOL: usize = 4;
const THREADS_PER_REQUEST_POOL: usize = 512;
/// This is more than all the syncs and background tasks that can run at once, so none has to queue.
const BACKGROUND_THREADS: usize = 96;
/// Tokio wakes idle threads in turn. With its default of ten seconds, a trickle of work would keep
/// all the threads of a past burst alive, and each would keep its heap.
const KEEP_ALIVE: Duration = Duration::from_millis(500);

static REQUEST_POOLS: LazyLock<Vec<Runtime>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let count = cores.div_ceil(CORES_PER_REQUEST_POOL);
    (0..count).map(|_| new_pool("tidelog-request", THREADS_PER_REQUEST_POOL)).collect()
});
static BACKGROUND_POOL: LazyLock<Runtime> =
    LazyLock::new(|| new_pool("tidelog-sync", BACKGROUND_THREADS));

fn new_pool(name: &str, threads: usize) -> Runtime {
    Builder::new_current_thread()
        .max_blocking_threads(threads)
        .thread_keep_alive(KEEP_ALIVE)
        .thread_name(name)
        .build()
        .expect("a runtime without drivers opens nothing")
}

/// The calling thread's pool for requests, which stays the same for as long as the thread lives.
fn request_pool() -> &'static Runtime {
    static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static INDEX: usize = THREADS_SEEN.fetch_add(1, Relaxed) % REQUEST_POOLS.len());
    &REQUEST_POOLS[INDEX.with(|index| *index)]
}

/// Starts part of a request. The work goes on to its end even if nobody waits for its outcome.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (sender, outcome) = oneshot::channel();
    submit(request_pool(), Box::new(|| drop(sender.send(work()))));
    outcome
}

/// Runs part of a request, as [`spawn`] does, and waits for its outcome.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn(work).await.expect("only a panic ends the work early")
}

/// Like [`run`], for work that also waits for commits. The future has a thread only while it is
/// polled. It must not use tokio's timers or sockets, which these threads do not have.
pub async fn run_async<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    run_on(request_pool(), work).await
}

/// Like [`run_async`], for a background task or for replication.
pub async fn run_in_background<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    run_on(&BACKGROUND_POOL, work).await
}

/// Starts a sync, or some other short job that nobody waits for.
pub fn spawn_in_background(job: Box<dyn FnOnce() + Send>) {
    submit(&BACKGROUND_POOL, job);
}

async fn run_on<T: Send + 'static>(
    pool: &'static Runtime,
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    let (sender, outcome) = oneshot::channel();
    let work = AssertUnwindSafe(work).catch_unwind();
    submit_future(pool, work.map(|value| drop(sender.send(value))).boxed());
    match outcome.await {
        Ok(value) => value.unwrap_or_else(|panic| resume_unwind(panic)),
        // Work that nothing can wake again is dropped. That happens to one that waits for a stopped node.
        Err(_) => std::future::pending().await,
    }
}

/// Jobs and futures are boxed so that the code which runs them is compiled once, and not for each caller.
fn submit(pool: &Runtime, job: Box<dyn FnOnce() + Send>) {
    pool.spawn_blocking(job);
}

/// Polls `future` in the pool, at first and each time that it is woken.
fn submit_future(pool: &'static Runtime, future: BoxFuture<'static, ()>) {
    let schedule = |step: async_task::Runnable| drop(pool.spawn_blocking(|| step.run()));
    let (first_step, task) = async_task::spawn(future, schedule);
    task.detach();
    first_step.schedule();
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, RwLock};

    use futures_util::future::join_all;
    use tokio::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn work_that_waits_keeps_no_thread() {
        // None ends until all have begun, and there are more of them than threads.
        let count = 2 * THREADS_PER_REQUEST_POOL;
        let barrier = Arc::new(Barrier::new(count));
        let wait = |barrier: Arc<Barrier>| run_async(async move { barrier.wait().await });
        let ended = join_all((0..count).map(|_| wait(barrier.clone()))).await;
        assert_eq!(ended.iter().filter(|it| it.is_leader()).count(), 1);
    }

    #[tokio::test]
    async fn work_that_can_never_end_is_no_panic() {
        let (is_alive, has_been_dropped) = oneshot::channel::<()>();
        let mut endless = Box::pin(run_async(async move {
            let _is_alive = is_alive;
            std::future::pending::<()>().await
        }));
        assert!((&mut endless).now_or_never().is_none());
        assert!(has_been_dropped.await.is_err());
        assert!(tokio::time::timeout(std::time::Duration::from_millis(50), endless).await.is_err());
    }

    #[tokio::test]
    async fn a_sync_runs_while_requests_block_every_thread_of_theirs() {
        static DISK: RwLock<()> = RwLock::new(());
        let (stalled, is_stalled) = oneshot::channel();
        let (resume, resumed) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let _stall = DISK.write();
            stalled.send(()).unwrap();
            resumed.recv().unwrap();
        });
        is_stalled.await.unwrap();
        let reads = (0..=THREADS_PER_REQUEST_POOL).map(|_| spawn(|| DISK.read().is_ok()));
        let reads = join_all(Vec::from_iter(reads));
        spawn_in_background(Box::new(move || resume.send(()).unwrap()));
        assert!(reads.await.into_iter().all(|read| read == Ok(true)));
    }
}
