//! The threads that may block on the local disk.
//!
//! There are two kinds of pool. Requests run in one kind, and syncs and background tasks in the other,
//! so no number of slow reads can keep a sync from starting. The pools are tokio's, each in a runtime
//! of which nothing else is used.

use std::any::Any;
use std::num::NonZeroUsize;
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// A pool has one lock that every call passes through, so a large machine gets several for requests.
const CORES_PER_REQUEST_POOL: usize = 4;
const THREADS_PER_REQUEST_POOL: usize = 512;
/// This is more than all the syncs and background tasks that can run at once, so none has to queue.
const BACKGROUND_THREADS: usize = 64;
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

/// Starts part of a request.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    request_pool().spawn_blocking(work)
}

/// Runs part of a request. The work goes on to its end even if the caller stops waiting for it.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let work: Box<dyn FnOnce() -> Erased + Send> = Box::new(|| Box::new(work()));
    restore(spawn(work).await.unwrap_or_else(|failed| resume_unwind(failed.into_panic())))
}

/// Like [`run`], for work that also waits for commits. The future has a thread only while it is
/// polled. It must not use tokio's timers or sockets, which these threads do not have.
pub async fn run_async<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    restore(poll_on(request_pool(), erase(work)).await)
}

/// Like [`run_async`], for a background task.
pub(crate) async fn run_in_background<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    restore(poll_on(&BACKGROUND_POOL, erase(work)).await)
}

/// Starts a sync, or some other short job that nobody waits for.
pub fn spawn_in_background(job: Box<dyn FnOnce() + Send>) {
    BACKGROUND_POOL.spawn_blocking(job);
}

/// A result without its type. Work and results are boxed so that the machinery of a task is compiled
/// once, and not for each of the callers, of which there are over a hundred.
type Erased = Box<dyn Any + Send>;

fn restore<T: 'static>(result: Erased) -> T {
    *result.downcast().expect("the work returned this type")
}

fn erase<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> BoxFuture<'static, Erased> {
    work.map(|result| Box::new(result) as Erased).boxed()
}

async fn poll_on(pool: &'static Runtime, work: BoxFuture<'static, Erased>) -> Erased {
    let (sender, outcome) = oneshot::channel();
    let schedule = |step: async_task::Runnable| drop(pool.spawn_blocking(|| step.run()));
    let (first_step, task) = async_task::spawn(async { drop(sender.send(work.await)) }, schedule);
    task.detach();
    first_step.schedule();
    outcome.await.expect("only a panic ends the work early")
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
        let reads = (0..=THREADS_PER_REQUEST_POOL).map(|_| run(|| DISK.read().is_ok()));
        let sync = async { spawn_in_background(Box::new(move || resume.send(()).unwrap())) };
        let (read, ()) = tokio::join!(join_all(reads.map(Box::pin)), async {
            tokio::task::yield_now().await;
            sync.await;
        });
        assert!(read.into_iter().all(|is_ok| is_ok));
    }
}
