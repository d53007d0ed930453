//! The bookmarks that a session has committed, and the parcels that those make needless.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Plan;
use crate::{Bookmark, Offset, Trim};
use tidelog_streams::engine::Node;

/// The parcels that have been read are deleted this often, or once there are this many bytes of them.
/// Each trim is a line in the broker's audit log.
const TRIM_INTERVAL: Duration = Duration::from_secs(3600);
const TRIM_BYTES: usize = 256 << 20;
const TRIM_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Ledger {
    /// Each offset and its metadata, by node and partition.
    committed: HashMap<(Node, u32), (Offset, String)>,
    /// The shards whose bookmarks have moved since the last trim.
    untrimmed: HashMap<(usize, u32), Offset>,
    pub untrimmed_bytes: usize,
    trimmed_at: Instant,
}

impl Ledger {
    pub fn new() -> Ledger {
        let (committed, untrimmed, untrimmed_bytes) = Default::default();
        Ledger { committed, untrimmed, untrimmed_bytes, trimmed_at: Instant::now() }
    }

    /// Notes the bookmarks of the next commit, and tells whether any is new.
    pub fn enter(&mut self, plan: &Plan, bookmarks: &[Bookmark]) -> bool {
        let entry = |it: &Bookmark| {
            ((plan.node(&it.topic), it.partition), (it.offset, it.metadata.clone()))
        };
        let old = std::mem::replace(&mut self.committed, bookmarks.iter().map(entry).collect());
        let mut has_news = false;
        for (place, new) in self.committed.iter().filter(|(place, new)| old.get(place) != Some(new))
        {
            has_news = true;
            if let (Node::Step(step), shard) = *place {
                self.untrimmed.insert((step, shard), new.0);
            }
        }
        has_news
    }

    pub fn is_trim_due(&self) -> bool {
        self.trimmed_at.elapsed() >= TRIM_INTERVAL || self.untrimmed_bytes >= TRIM_BYTES
    }

    /// Deletes the parcels before the bookmarks, which must have been committed. A failure costs only disk.
    pub async fn trim(&mut self, plan: &Plan) {
        let admin = plan.client.with_timeout(TRIM_TIMEOUT).admin();
        let trim = |((step, shard), offset): ((usize, u32), Offset)| {
            admin.trim_topic(&plan.steps[step].shuffle, Trim::before(offset).partitions([shard]))
        };
        let trims = Vec::from_iter(self.untrimmed.drain().map(trim));
        if let Err(error) = futures_util::future::try_join_all(trims).await {
            plan.options.trouble(&error);
        }
        (self.trimmed_at, self.untrimmed_bytes) = (Instant::now(), 0);
    }
}
