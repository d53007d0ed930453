//! Finds the node for each of a producer's or a consumer's partitions. With a broker on its own
//! there is one route, which never changes.

use std::collections::HashSet;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;

use crate::Client;
use crate::cluster::{Cluster, Route};

#[derive(Debug)]
pub(crate) struct Router {
    client: Client,
    /// The topics whose leaders are kept up to date for this router.
    topics: Mutex<HashSet<String>>,
}

impl Router {
    pub fn new(client: &Client) -> Router {
        Router { client: client.clone(), topics: Mutex::default() }
    }

    /// The route of every partition, if the broker is on its own.
    pub fn only_route(&self) -> Option<Route> {
        let route = || Route { transport: self.client.transport(), is_direct: true };
        self.client.cluster().is_none().then(route)
    }

    pub fn route(&self, topic: &str, partition: u32) -> Route {
        let Some(cluster) = self.client.cluster() else {
            return Route { transport: self.client.transport(), is_direct: true };
        };
        self.track(cluster, topic);
        cluster.routes().route(topic, partition)
    }

    /// Looks up a topic's leaders ahead of its first use, which would otherwise be forwarded.
    pub async fn prepare(&self, topic: &str) {
        if let Some(cluster) = self.client.cluster()
            && self.track(cluster, topic)
        {
            cluster.refresh_through(&self.client.transport().address).await;
        }
    }

    /// Returns true if the topic is new to this router.
    fn track(&self, cluster: &Cluster, topic: &str) -> bool {
        let mut topics = self.topics.lock();
        let is_new = !topics.contains(topic);
        if is_new {
            topics.insert(topic.to_owned());
            cluster.routes().track(topic);
            cluster.refresh();
        }
        is_new
    }

    /// Yields whenever a route may have changed, and never ends.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        self.client.cluster().map_or_else(|| stream::pending().boxed(), Cluster::changes)
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        if let Some(cluster) = self.client.cluster() {
            self.topics.get_mut().iter().for_each(|topic| cluster.routes().release(topic));
        }
    }
}

/// Watches over a stream that waits for its next answer. Replace it when an answer arrives.
#[derive(Default)]
pub(crate) struct Watchdog(Option<BoxFuture<'static, ()>>);

impl Watchdog {
    /// Is ready if the stream's node is lost, and the stream should be given up.
    pub fn poll(&mut self, client: &Client, route: &Route, cx: &mut Context<'_>) -> Poll<()> {
        let Some(cluster) = client.cluster() else { return Poll::Pending };
        let start = || cluster.until_lost(Arc::clone(&route.transport.address));
        self.0.get_or_insert_with(start).poll_unpin(cx).map(|()| self.0 = None)
    }
}
