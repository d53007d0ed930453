//! Emptying this node's copies that are damaged or have moved away, once the controller can do without them.
//!
//! A damaged copy is mended by making it again. Its old segments are kept until the new copy is in sync.

use std::sync::Arc;

use tidelog_protocol::{Offset, Result};
use tidelog_replication::Metadata;
use tidelog_storage::folder::Replica;
use tidelog_storage::log::{Log, LogOrigin};

use super::Cluster;
use super::roles::ReplicaState;

/// Emptying a copy takes several syncs, and no replica gets a new role meanwhile.
const MAX_EMPTIED: usize = 4;

/// What has been done in one round of reviews.
#[derive(Default)]
pub struct Cleanup {
    emptied: usize,
}

impl Cluster {
    pub(super) fn clean_up(
        &self,
        replica: &Arc<Replica>,
        state: &mut ReplicaState,
        metadata: &Metadata,
        is_damaged: bool,
        round: &mut Cleanup,
    ) {
        let Some(partition) = metadata.partition(replica.id) else { return };
        let (marks, name) = (replica.watermarks(), &replica.name);
        let has_left = !partition.replicas.contains(&self.id) && partition.has_enough_in_sync();
        // A copy that is offline cannot get back into the in-sync set before this node says so.
        let is_spare = partition.offline.contains(&self.id)
            && partition.leader.is_some()
            && partition.can_do_without(self.id);
        let must_mend = is_damaged && (has_left || is_spare);
        // A first write that has failed can leave a segment with no entry.
        let has_file = || {
            replica.with_partition_in_background(|it| it.log().is_ok_and(Log::has_active_segment))
        };
        let must_discard = has_left && marks.serving && (marks.written > Offset(0) || has_file());
        let is_replaced = has_left || metadata.can_spare_old_copy(self.id, partition);

        let mut attempt = || -> Result<bool> {
            if (must_mend || must_discard) && round.emptied == MAX_EMPTIED {
                return Ok(false);
            }
            round.emptied += usize::from(must_mend || must_discard);
            if must_mend {
                state.may_have_old_segments = true;
                self.storage.set_damage_aside(replica)?;
                tracing::warn!("mending this node's damaged copy of {name} from its leader");
            } else if must_discard {
                self.storage.reset(replica, LogOrigin::default())?;
                tracing::info!("removed this node's copy of {name}");
            } else if is_replaced && state.may_have_old_segments && marks.serving {
                if self.storage.remove_old_segments(replica.id)? {
                    tracing::info!("this node's copy of {name} is mended");
                }
                state.may_have_old_segments = false;
            }
            Ok(true)
        };
        let is_done =
            attempt().inspect_err(|error| tracing::debug!(%error, "cannot yet clean up {name}"));
        if is_done != Ok(true) {
            self.unsettled.add(replica.id);
        }
    }
}
