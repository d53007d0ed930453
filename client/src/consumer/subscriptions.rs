//! A consumer's subscriptions: one with a broker on its own, and in a cluster one for each route in
//! use. A partition is followed on at most one of them.
//!
//! Every request to follow has a new tag and the consumer's own position. So a partition can move
//! at any time: what its old subscription still sends is dropped.

use std::collections::HashSet;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tidelog_proto::v1;

use super::options::ReadOptions;
use super::subscription::Subscription;
use crate::cluster::{NODE_IS_LOST, Route};
use crate::router::{Router, Watchdog};
use crate::{Client, Error};

/// A topic's name, and a partition.
pub(super) type PartitionName = (String, u32);

pub(super) struct Subscriptions {
    client: Client,
    pub router: Router,
    changes: BoxStream<'static, ()>,
    open: Vec<Routed>,
    /// The subscription that is polled first, so that a busy one cannot starve the others.
    next: usize,
}

struct Routed {
    route: Route,
    subscription: Subscription,
    partitions: HashSet<PartitionName>,
    watchdog: Watchdog,
}

pub(super) enum Received {
    Reply(v1::FetchResponse),
    /// A subscription has ended, and its partitions have to be followed again.
    Broke(Error, HashSet<PartitionName>),
    /// These partitions have another route now, and take it when they are followed again.
    Moved(HashSet<PartitionName>),
}

impl Subscriptions {
    pub fn new(client: &Client, options: &ReadOptions) -> Subscriptions {
        let router = Router::new(client);
        let (client, changes) = (client.clone(), router.changes());
        let mut subscriptions =
            Subscriptions { client, router, changes, open: Vec::new(), next: 0 };
        subscriptions.follow_after(Duration::ZERO, None, options);
        subscriptions
    }

    pub fn follow(&mut self, cursors: impl IntoIterator<Item = v1::Cursor>, options: &ReadOptions) {
        self.follow_after(Duration::ZERO, cursors, options);
    }

    /// Follows each partition on its route. A subscription that has to be opened waits for `delay`.
    pub fn follow_after(
        &mut self,
        delay: Duration,
        cursors: impl IntoIterator<Item = v1::Cursor>,
        options: &ReadOptions,
    ) {
        // A broker on its own is always subscribed to, even for nothing.
        let mut by_route = Vec::from_iter(self.router.only_route().map(|it| (it, Vec::new())));
        for cursor in cursors {
            let route = self.router.route(&cursor.topic, cursor.partition);
            self.unfollow_where(&cursor, |other| *other != route);
            match by_route.iter_mut().find(|(it, _)| *it == route) {
                Some((_, cursors)) => cursors.push(cursor),
                None => by_route.push((route, vec![cursor])),
            }
        }
        for (route, cursors) in by_route {
            let partitions: HashSet<_> = cursors.iter().map(name_of).collect();
            if let Some(routed) = self.open.iter_mut().find(|it| it.route == route) {
                routed.partitions.extend(partitions);
                routed.subscription.follow(cursors);
                continue;
            }
            // The nodes share the prefetch.
            let nodes = self.client.cluster().map_or(1, |it| it.routes().node_count().max(1));
            let window_bytes = options.prefetch_bytes.div_ceil(nodes as u64);
            let transport = route.transport.clone();
            let subscription = Subscription::open(transport, cursors, options, window_bytes, delay);
            self.open.push(Routed {
                route,
                subscription,
                partitions,
                watchdog: Watchdog::default(),
            });
        }
    }

    pub fn unfollow(&mut self, cursor: v1::Cursor) {
        self.unfollow_where(&cursor, |_| true);
    }

    fn unfollow_where(&mut self, cursor: &v1::Cursor, is_meant: impl Fn(&Route) -> bool) {
        for routed in self.open.iter_mut().filter(|it| is_meant(&it.route)) {
            if routed.partitions.remove(&name_of(cursor)) {
                routed.subscription.unfollow(cursor.clone());
            }
        }
    }

    /// Changes the filter, and restarts the partitions at `cursors` where they are followed now, so
    /// that replies under the old filter are dropped.
    pub fn filter(&self, filter: &str, cursors: &[v1::Cursor]) {
        for routed in &self.open {
            let own = cursors.iter().filter(|it| routed.partitions.contains(&name_of(it)));
            routed.subscription.filter(filter, own.cloned().collect());
        }
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Received> {
        if self.client.is_clustered() {
            // A leader's subscription is kept, since its partitions may only be paused.
            self.open.retain(|it| it.route.is_direct || !it.partitions.is_empty());
            if self.changes.poll_next_unpin(cx).is_ready() {
                return Poll::Ready(Received::Moved(self.moved()));
            }
        }
        for turn in 0..self.open.len() {
            let index = (self.next + turn) % self.open.len();
            let Routed { route, subscription, watchdog, .. } = &mut self.open[index];
            let error = match subscription.poll_reply(cx) {
                Poll::Ready(Ok(reply)) => {
                    (*watchdog, self.next) = (Watchdog::default(), index + 1);
                    return Poll::Ready(Received::Reply(reply));
                }
                Poll::Ready(Err(error)) => error,
                Poll::Pending if watchdog.poll(&self.client, route, cx).is_ready() => {
                    route.transport.disconnected(NODE_IS_LOST)
                }
                Poll::Pending => continue,
            };
            self.client.report_failure(&route.transport);
            return Poll::Ready(Received::Broke(error, self.open.remove(index).partitions));
        }
        Poll::Pending
    }

    fn moved(&self) -> HashSet<PartitionName> {
        let moved = self.open.iter().flat_map(|routed| {
            let has_moved = |it: &&PartitionName| self.router.route(&it.0, it.1) != routed.route;
            routed.partitions.iter().filter(has_moved)
        });
        moved.cloned().collect()
    }
}

fn name_of(cursor: &v1::Cursor) -> PartitionName {
    (cursor.topic.clone(), cursor.partition)
}
