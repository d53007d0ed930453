//! Tracks the bookmarks that an attempt has committed, and trims the shuffle topics up to them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tidelog_streams::engine::Node;

use super::plan::Plan;
use crate::{Bookmark, Offset, Trim};

/// The shuffle batches that have been read are deleted this often, or once there are this many
/// bytes of them. Trims are rare because each is a line in the broker's audit log.
const TRIM_INTERVAL: Duration = Duration::from_secs(3600);
const TRIM_BYTES: usize = 256 << 20;
const TRIM_TIMEOUT: Duration = Duration::from_secs(5);

pub struct CommittedBookmarks {
    /// Each offset and its metadata, by node and partition.
    committed: HashMap<(Node, u32), (Offset, String)>,
    /// The shards whose bookmarks have moved since the last trim.
    untrimmed: HashMap<(usize, u32), Offset>,
    pub untrimmed_bytes: usize,
    trimmed_at: Instant,
}

impl CommittedBookmarks {
    pub fn new() -> CommittedBookmarks {
        let (committed, untrimmed, untrimmed_bytes) = Default::default();
        CommittedBookmarks { committed, untrimmed, untrimmed_bytes, trimmed_at: Instant::now() }
    }

    /// Records the bookmarks of the next commit. Returns true if any has changed.
    pub fn update(&mut self, plan: &Plan, bookmarks: &[Bookmark]) -> bool {
        let entry = |it: &Bookmark| {
            ((plan.node(&it.topic), it.partition), (it.offset, it.metadata.clone()))
        };
        let old = std::mem::replace(&mut self.committed, bookmarks.iter().map(entry).collect());
        let mut has_changed = false;
        for (place, new) in self.committed.iter().filter(|(place, new)| old.get(place) != Some(new))
        {
            has_changed = true;
            if let (Node::Step(step), shard) = *place {
                self.untrimmed.insert((step, shard), new.0);
            }
        }
        has_changed
    }

    pub fn is_trim_due(&self) -> bool {
        self.trimmed_at.elapsed() >= TRIM_INTERVAL || self.untrimmed_bytes >= TRIM_BYTES
    }

    /// Deletes the shuffle batches before the bookmarks, which must have been committed. A failure
    /// only wastes disk space.
    pub async fn trim(&mut self, plan: &Plan) {
        let admin = plan.client.with_timeout(TRIM_TIMEOUT).admin();
        let trim = |((step, shard), offset): ((usize, u32), Offset)| {
            admin.trim_topic(&plan.steps[step].shuffle, Trim::before(offset).partitions([shard]))
        };
        let trims = Vec::from_iter(self.untrimmed.drain().map(trim));
        if let Err(error) = futures_util::future::try_join_all(trims).await {
            plan.options.report(&error);
        }
        (self.trimmed_at, self.untrimmed_bytes) = (Instant::now(), 0);
    }
}
