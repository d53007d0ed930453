//! The tasks that send a leader's entries to another node, for all the logs that it follows.
//!
//! Each node is served by two tasks, so that entries which a commit waits for need not wait for the answer
//! to a large message for a copy that is catching up. A task has one message on its way at a time, and a log
//! is in at most one of the two.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_replication::NodeId;
use tidelog_storage::folder::ChangedLogs;
use tidelog_storage::log::LogId;

use super::messages::{Push, PushPart};
use super::{Cluster, Link};

/// The most that one message holds, apart from its last batch.
const MAX_PUSH_BYTES: u64 = 4 << 20;
const MAX_PUSH_PARTS: usize = 10_000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Which of the two tasks serves a follower's copy of a log.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    /// Commits wait for the copy.
    InSync,
    CatchingUp,
}

/// The logs that this node leads, and has something to send of to one other node.
#[derive(Default)]
pub struct Outbox {
    /// Any log may be added here. The task passes on those that are not its own.
    pub in_sync: Arc<ChangedLogs>,
    catching_up: ChangedLogs,
    /// The logs that a task has claimed, each with whether the other task has wanted it meanwhile.
    claimed: Mutex<BTreeMap<LogId, bool>>,
}

impl Outbox {
    fn queue(&self, traffic: Traffic) -> &ChangedLogs {
        match traffic {
            Traffic::InSync => &self.in_sync,
            Traffic::CatchingUp => &self.catching_up,
        }
    }

    /// Keeps the other task from sending `log` until it is released. Returns false if that task has
    /// claimed it, in which case its release queues the log again.
    fn claim(&self, log: LogId) -> bool {
        !*self.claimed.lock().entry(log).and_modify(|is_wanted| *is_wanted = true).or_default()
    }

    fn release(&self, log: LogId) {
        if self.claimed.lock().remove(&log) == Some(true) {
            self.in_sync.add(log);
        }
    }
}

/// A message that is being put together.
#[derive(Default)]
struct Draft {
    parts: Vec<PushPart>,
    bytes: u64,
}

impl Draft {
    fn is_full(&self) -> bool {
        self.bytes >= MAX_PUSH_BYTES || self.parts.len() == MAX_PUSH_PARTS
    }
}

/// One of the two tasks.
pub(super) struct Pusher {
    cluster: Arc<Cluster>,
    node: NodeId,
    link: Arc<Link>,
    traffic: Traffic,
    /// The first log that the last message had no room for. It goes first in the next, so that none starves.
    first_left_out: Option<LogId>,
    /// The logs that may have had nothing to send only because of the throttle. There can be thousands, so
    /// only as many are looked at again as the throttle has room for.
    throttled: BTreeSet<LogId>,
}

impl Pusher {
    pub fn new(cluster: Arc<Cluster>, node: NodeId, link: Arc<Link>, traffic: Traffic) -> Pusher {
        Pusher { cluster, node, link, traffic, first_left_out: None, throttled: BTreeSet::new() }
    }

    pub async fn run(mut self) {
        loop {
            let (cluster, queue) = (&self.cluster, self.link.outbox.queue(self.traffic));
            if self.throttled.is_empty() {
                queue.wait().await;
            } else {
                cluster.within(cluster.throttle.delay(cluster.elapsed()), queue.wait()).await;
            }
            let parts = self.gather();
            if !parts.is_empty() {
                self.send(Push(parts)).await;
            }
        }
    }

    fn gather(&mut self) -> Vec<PushPart> {
        let (mut draft, link) = (Draft::default(), self.link.clone());
        let queue = link.outbox.queue(self.traffic);
        let mut logs = queue.take();
        let later = self.first_left_out.take().map(|log| logs.split_off(&log)).unwrap_or_default();
        for log in later.into_iter().chain(logs) {
            if draft.is_full() {
                self.first_left_out.get_or_insert(log);
                queue.add(log);
            } else {
                self.throttled.remove(&log);
                self.add_part(&mut draft, log);
            }
        }
        while !draft.is_full()
            && self.cluster.throttle.has_room(self.cluster.elapsed())
            && let Some(log) = self.throttled.pop_first()
        {
            self.add_part(&mut draft, log);
        }
        draft.parts
    }

    /// Adds what the follower is to be sent of `log`, if anything, and if that is this task's to send.
    fn add_part(&mut self, draft: &mut Draft, log: LogId) {
        let (cluster, outbox) = (&self.cluster, &self.link.outbox);
        let Some(traffic) = self.traffic_of(log) else { return };
        if traffic != self.traffic {
            return outbox.queue(traffic).add(log);
        }
        if !outbox.claim(log) {
            return;
        }
        let may_be_throttled =
            traffic == Traffic::CatchingUp && !cluster.throttle.has_room(cluster.elapsed());
        if let Some(part) = cluster.next_part(log, self.node, MAX_PUSH_BYTES - draft.bytes) {
            draft.bytes += part.body.entry_bytes();
            draft.parts.push(part);
        } else {
            outbox.release(log);
            self.throttled.extend(may_be_throttled.then_some(log));
        }
    }

    /// `None` if this node does not lead `log`.
    fn traffic_of(&self, log: LogId) -> Option<Traffic> {
        let local = self.cluster.local(log)?;
        let is_awaited = local.state.lock().leadership.as_ref()?.waits_for(self.node);
        Some(if is_awaited { Traffic::InSync } else { Traffic::CatchingUp })
    }

    async fn send(&self, push: Push) {
        let (cluster, outbox, began) = (&self.cluster, &self.link.outbox, self.cluster.elapsed());
        let answers = cluster.call(self.node, &push).await;
        let has_failed = answers.is_err();
        if self.traffic == Traffic::CatchingUp && !has_failed {
            cluster.throttle.note_round_trip(cluster.elapsed() - began);
        }
        let mut answers = answers.unwrap_or_default().into_iter();
        for part in push.0 {
            let has_more = cluster.take_answer(&part, self.node, answers.next().flatten());
            outbox.release(part.log);
            if has_more == Some(true) {
                outbox.queue(self.traffic).add(part.log);
            }
        }
        if has_failed {
            cluster.sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_that_was_wanted_while_it_was_claimed_is_queued_by_its_release() {
        let (outbox, log) = (Outbox::default(), LogId::BOOKMARKS);
        assert!(outbox.claim(log));
        outbox.release(log);
        assert!(outbox.in_sync.take().is_empty());

        assert!(outbox.claim(log) && !outbox.claim(log));
        outbox.release(log);
        assert_eq!(outbox.in_sync.take(), BTreeSet::from([log]));
    }
}
