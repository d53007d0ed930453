//! The tasks that send a leader's entries to another node, for all the logs that it follows.
//!
//! Each node is served by two tasks, so that no commit waits behind the large messages of a copy that is
//! catching up. A task has one message on its way at a time, and a log is in at most one of the two.

use std::collections::BTreeSet;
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
    /// The logs that are in a message whose answer has not been taken in yet.
    in_flight: Mutex<BTreeSet<LogId>>,
}

impl Outbox {
    fn queue(&self, traffic: Traffic) -> &ChangedLogs {
        match traffic {
            Traffic::InSync => &self.in_sync,
            Traffic::CatchingUp => &self.catching_up,
        }
    }
}

/// What has become of the logs that were queued for a message.
#[derive(Default)]
struct Gathered {
    parts: Vec<PushPart>,
    /// Those that the message has no room for.
    left_out: Vec<LogId>,
    /// Those that may have had nothing to send only because of the throttle.
    throttled: Vec<LogId>,
}

impl Cluster {
    pub(super) async fn push_to(self: Arc<Self>, node: NodeId, link: Arc<Link>, traffic: Traffic) {
        let (outbox, mut first_left_out) = (&link.outbox, None);
        let queue = outbox.queue(traffic);
        loop {
            queue.wait().await;
            // A log that the last message had no room for goes first, so that none starves.
            let mut logs = queue.take();
            let later = first_left_out.take().map(|log| logs.split_off(&log)).unwrap_or_default();
            let Gathered { parts, left_out, throttled } =
                self.gather(later.into_iter().chain(logs), node, outbox, traffic);
            first_left_out = left_out.first().copied();
            if !parts.is_empty() {
                self.push(Push(parts), node, outbox, traffic).await;
            } else if !throttled.is_empty() {
                self.within(self.throttle.delay(self.elapsed()), queue.wait()).await;
            }
            left_out.into_iter().chain(throttled).for_each(|log| queue.add(log));
        }
    }

    fn gather(
        &self,
        logs: impl Iterator<Item = LogId>,
        node: NodeId,
        outbox: &Outbox,
        traffic: Traffic,
    ) -> Gathered {
        let (mut gathered, mut room) = (Gathered::default(), MAX_PUSH_BYTES);
        for log in logs {
            let Some(own_traffic) = self.traffic_of(log, node) else { continue };
            if own_traffic != traffic {
                outbox.queue(own_traffic).add(log);
                continue;
            }
            if room == 0 || gathered.parts.len() == MAX_PUSH_PARTS {
                gathered.left_out.push(log);
                continue;
            }
            // The other task queues the log again if its answer shows that there is more to send.
            if !outbox.in_flight.lock().insert(log) {
                continue;
            }
            let may_be_throttled =
                traffic == Traffic::CatchingUp && !self.throttle.has_room(self.elapsed());
            if let Some(part) = self.next_part(log, node, room) {
                room = room.saturating_sub(part.body.entry_bytes());
                gathered.parts.push(part);
            } else {
                outbox.in_flight.lock().remove(&log);
                gathered.throttled.extend(may_be_throttled.then_some(log));
            }
        }
        gathered
    }

    /// `None` if this node does not lead `log`.
    fn traffic_of(&self, log: LogId, node: NodeId) -> Option<Traffic> {
        let is_awaited = self.local(log)?.state.lock().leadership.as_ref()?.waits_for(node);
        Some(if is_awaited { Traffic::InSync } else { Traffic::CatchingUp })
    }

    async fn push(&self, push: Push, node: NodeId, outbox: &Outbox, traffic: Traffic) {
        let answers = self.call(node, &push).await;
        let has_failed = answers.is_err();
        let mut answers = answers.unwrap_or_default().into_iter();
        for part in push.0 {
            let has_more = self.take_answer(&part, node, answers.next().flatten()) == Some(true);
            outbox.in_flight.lock().remove(&part.log);
            if has_more {
                outbox.queue(traffic).add(part.log);
            }
        }
        if has_failed {
            self.sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}
