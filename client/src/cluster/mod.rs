//! What a client knows of its cluster. A client of a broker on its own has none of this.
//!
//! Every node answers every call, by forwarding it if need be. So what the client knows may be out
//! of date, and then costs only time. [`routes`] holds that knowledge and does no I/O, and the
//! [`watcher`] task keeps it fresh.

mod routes;
mod watcher;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use parking_lot::MutexGuard;
use tidelog_proto::v1;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

pub(crate) use routes::Route;

use crate::transport::Transport;
use routes::Routes;
use watcher::{ROUND_INTERVAL, Watcher};

/// After this long without an answer, the other nodes are asked whether the silent one is down.
const SUSPECT_AFTER: Duration = Duration::from_millis(300);

/// Why a call or a stream was given up when [`Cluster::until_lost`] completed.
pub(crate) const NODE_IS_LOST: &str = "its node is down or cannot be reached";

#[derive(Debug)]
pub(crate) struct Cluster {
    watcher: Arc<Watcher>,
    task: AbortHandle,
}

impl Cluster {
    /// Starts watching the cluster whose node at `first` has sent `answer`. `given` is every address
    /// that the application gave.
    pub fn start(
        first: &Transport,
        given: &[Transport],
        answer: v1::GetClusterResponse,
    ) -> Cluster {
        let watcher = Arc::new(Watcher::new(Routes::new(first, given, answer)));
        let task = tokio::spawn(Arc::clone(&watcher).run()).abort_handle();
        Cluster { watcher, task }
    }

    pub fn routes(&self) -> MutexGuard<'_, Routes> {
        self.watcher.routes.lock()
    }

    /// Has the routes brought up to date soon.
    pub fn refresh(&self) {
        self.watcher.refresh();
    }

    /// Brings the routes up to date through the node at `address`, unless that takes long.
    pub async fn refresh_through(&self, address: &str) {
        let Some(transport) = self.routes().transport(address) else { return };
        let _ = timeout(SUSPECT_AFTER, self.watcher.probe(&transport)).await;
    }

    /// Avoids `address` until it has answered again, because a connection to it has failed.
    pub fn report_failure(&self, address: &str) {
        self.watcher.update(|routes| routes.failed(address, Instant::now()));
        self.refresh();
    }

    /// Yields whenever a route may have changed.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        let changes = stream::unfold(self.watcher.changes.subscribe(), |mut changes| async {
            changes.changed().await.ok().map(|()| ((), changes))
        });
        changes.chain(stream::pending()).boxed()
    }

    /// Completes if there is no use in waiting for an answer from `address`. A frozen node keeps its
    /// sockets open, so it is the other nodes that tell it from one that is only slow.
    pub fn until_lost(&self, address: Arc<str>) -> BoxFuture<'static, ()> {
        let watcher = Arc::clone(&self.watcher);
        async move {
            sleep(SUSPECT_AFTER).await;
            let mut changes = watcher.changes.subscribe();
            while !watcher.routes.lock().is_lost(&address) {
                watcher.refresh();
                let _ = timeout(ROUND_INTERVAL, changes.changed()).await;
            }
        }
        .boxed()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.task.abort();
    }
}
