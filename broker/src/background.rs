//! Work that a service does by itself, again and again.
//!
//! Each task has a loop of its own, so a long one delays no other. Tests do not start the loops. They
//! run a task once, at the moment that they choose.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidelog_protocol::Result;

use crate::threads;

pub struct BackgroundTask {
    /// What the broker's log calls the task.
    pub name: &'static str,
    /// The time between the end of one run and the start of the next.
    pub pause: Duration,
    run: Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>,
    /// Makes a future that ends the pause early.
    wake: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
    may_have_work: Box<dyn Fn() -> bool + Send + Sync>,
}

impl BackgroundTask {
    /// A task that may wait for commits.
    pub fn new<S: Send + Sync + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        name: &'static str,
        pause: Duration,
        service: &Arc<S>,
        run: impl Fn(Arc<S>) -> F + Send + Sync + 'static,
    ) -> BackgroundTask {
        let service = service.clone();
        BackgroundTask {
            name,
            pause,
            run: Box::new(move || run(service.clone()).boxed()),
            wake: Box::new(|| std::future::pending().boxed()),
            may_have_work: Box::new(|| true),
        }
    }

    /// Has the task run before its pause is over, whenever the future that `wake` makes has ended.
    pub fn or_when<F: Future<Output = ()> + Send + 'static>(
        self,
        wake: impl Fn() -> F + Send + Sync + 'static,
    ) -> BackgroundTask {
        BackgroundTask { wake: Box::new(move || wake().boxed()), ..self }
    }

    /// Skips each run for which `may_have_work` is false, which saves an idle broker from waking a thread.
    /// It is called on one of tokio's workers, and so must not block.
    pub fn only_if<S: Send + Sync + 'static>(
        self,
        service: &Arc<S>,
        may_have_work: fn(&S) -> bool,
    ) -> BackgroundTask {
        let service = service.clone();
        BackgroundTask { may_have_work: Box::new(move || may_have_work(&service)), ..self }
    }

    /// A task that waits for nothing but the local disk.
    pub fn local<S: Send + Sync + 'static>(
        name: &'static str,
        pause: Duration,
        service: &Arc<S>,
        run: fn(&S) -> Result<()>,
    ) -> BackgroundTask {
        BackgroundTask::new(name, pause, service, move |service| async move { run(&service) })
    }

    pub fn run_once(&self) -> BoxFuture<'static, Result<()>> {
        (self.run)()
    }

    /// Runs the task until `stop` ends, and lets a run that has begun finish. A failure that repeats
    /// is logged only once.
    pub async fn repeat_until(self, stop: impl Future<Output = ()>) {
        let (name, mut stop, mut last) = (self.name, std::pin::pin!(stop), Ok(()));
        loop {
            tokio::select! {
                biased;
                () = &mut stop => return,
                _ = tokio::time::timeout(self.pause, (self.wake)()) => {}
            }
            if !(self.may_have_work)() {
                continue;
            }
            let outcome = threads::run_in_background(self.run_once()).await;
            match &outcome {
                _ if outcome == last => {}
                Ok(()) => tracing::info!("{name} works again"),
                Err(error) => tracing::error!(%error, "{name} failed, and will be tried again"),
            }
            last = outcome;
        }
    }
}
