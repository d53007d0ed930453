//! A worker's request for jobs, which the gRPC and the HTTP listener share.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_broker::access::{Access, Coordinator, Received};
use tidelog_broker::{Job, Wanted};
use tidelog_coordinator::queue::dead_letter_topic;
use tidelog_protocol::Result;
use tokio::time::Instant;

use super::forwarding::{MAX_LONG_POLL, Task};
use super::{Peer, Shared};

/// The most that the records of one reply hold, unless there is only one.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct ReceiveJobs {
    pub queue: String,
    /// 0 asks for one.
    pub max_jobs: u32,
    pub max_wait: Duration,
}

impl Task for ReceiveJobs {
    const NAME: &str = "receive-jobs";
    type Reply = Received;

    fn coordinator(&self) -> Coordinator {
        Coordinator::Queues
    }

    /// The jobs of a reply that was lost are delivered again when their leases run out.
    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, shared: &Shared, access: &Access, peer: &Peer) -> Result<Received> {
        let wanted = Wanted { records: self.max_jobs.max(1) as usize, bytes: MAX_BYTES };
        let deadline = Instant::now() + self.max_wait.min(MAX_LONG_POLL);
        access.receive(&self.queue, wanted, deadline, &peer.replies, &shared.stop).await
    }
}

/// The topic in which a job of `queue` lies, if the queue reads `topic`.
pub fn topic_of(job: &Job, queue: &str, topic: &str) -> String {
    if job.is_redriven { dead_letter_topic(queue) } else { topic.to_owned() }
}
