//! The task that asks the nodes about their cluster. Such a call is a probe: it also shows that the
//! address can be reached, and which node is behind it.
//!
//! Probes are made in rounds, every few seconds, and a few times a second while something fails or
//! goes unanswered. No round waits for its probes, so a frozen node delays no news from the others.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidelog_proto::v1;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::routes::Routes;
use crate::transport::Transport;

/// The shortest time between two rounds.
pub(super) const ROUND_INTERVAL: Duration = Duration::from_millis(250);
/// How much longer the next round waits while nobody asks for it.
const IDLE_INTERVAL: Duration = Duration::from_secs(3);
/// A node answers a probe from memory, so not even a slow disk explains a silence this long.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Watcher {
    pub routes: Mutex<Routes>,
    pub changes: watch::Sender<()>,
    wake: Notify,
}

impl Watcher {
    pub fn new(routes: Routes) -> Watcher {
        Watcher { routes: Mutex::new(routes), changes: watch::Sender::new(()), wake: Notify::new() }
    }

    pub fn refresh(&self) {
        self.wake.notify_one();
    }

    /// Runs `change`, which returns true if a route may have changed. One change often brings
    /// another, so the next round is then not put off.
    pub fn update(&self, change: impl FnOnce(&mut Routes) -> bool) {
        let has_changed = change(&mut self.routes.lock());
        if has_changed {
            self.changes.send_replace(());
            self.refresh();
        }
    }

    pub async fn run(self: Arc<Self>) {
        // An address has at most one probe here.
        let mut probes = JoinSet::new();
        loop {
            while probes.try_join_next().is_some() {}
            let due = self.routes.lock().start_probes(Instant::now());
            for transport in due {
                let watcher = Arc::clone(&self);
                probes.spawn(async move {
                    watcher.probe(&transport).await;
                    watcher.routes.lock().end_probe(&transport.address);
                });
            }
            sleep(ROUND_INTERVAL).await;
            let _ = timeout(IDLE_INTERVAL, self.wake.notified()).await;
        }
    }

    pub async fn probe(&self, transport: &Transport) {
        let outcome = timeout(PROBE_TIMEOUT, self.ask(transport)).await;
        let (address, now) = (&transport.address, Instant::now());
        self.update(|routes| match outcome {
            Ok(Some((topics, answer))) => routes.learn(address, &topics, answer, now),
            Ok(None) => routes.failed(address, now),
            Err(_) => routes.timed_out(address, now),
        });
    }

    /// Returns a node's answer, and the topics that it was asked about. Their leaders make a long
    /// answer, so they are asked for only if the cluster has changed.
    async fn ask(&self, transport: &Transport) -> Option<(Vec<String>, v1::GetClusterResponse)> {
        let get = |topics| async move {
            let request = v1::GetClusterRequest { topics, counts: false };
            transport.admin().get_cluster(request).await.ok().map(tonic::Response::into_inner)
        };
        let answer = get(Vec::new()).await?;
        let topics = self.routes.lock().topics_older_than(&answer);
        let answer = if topics.is_empty() { answer } else { get(topics.clone()).await? };
        Some((topics, answer))
    }
}
